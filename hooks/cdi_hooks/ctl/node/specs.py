"""Run `spec adopt` on the node whenever its specs have changed."""

import contextlib
import os
import time
from argparse import Namespace

from cdi_hooks.cdi.registry import DEFAULT_FOLDERS, distinct, files_in
from cdi_hooks.ctl.spec import adopt

_RETRY_SECONDS = 60
# A DRA driver may write specs without a pause.
_MOST_LOOKS_TO_WAIT = 10

_Stamps = dict[str, tuple[int, int, int]]


class SpecWatch:
    """Adopts the specs for `launcher`, or reverts them if that is None."""

    def __init__(self, spec_dirs: list[str] | None, launcher: str | None) -> None:
        self._folders = spec_dirs or DEFAULT_FOLDERS
        self._arguments = Namespace(
            spec_dir=spec_dirs,
            hook_path=launcher,
            revert=launcher is None,
            write=True,
            dry_run=False,
            fuse=True,
        )
        self._seen: _Stamps | None = None
        self._handled: _Stamps | None = None
        self._retry_at = float("inf")
        self._looks_waited = 0
        self.has_run = False

    def files(self) -> list[str]:
        return [file for folder in distinct(self._folders) for file in files_in(folder)]

    def look(self) -> None:
        """A file that changed since the last look may still be being written, so it waits."""
        stamps, earlier = self._stamps(), self._seen
        self._seen = stamps
        if stamps != earlier and self._looks_waited < _MOST_LOOKS_TO_WAIT:
            self._looks_waited += 1
            return
        self._looks_waited = 0
        if stamps != self._handled or time.monotonic() > self._retry_at:
            has_failed = adopt.run(self._arguments)
            self._retry_at = time.monotonic() + _RETRY_SECONDS if has_failed else float("inf")
            self._handled, self.has_run = stamps, True

    def _stamps(self) -> _Stamps:
        stamps = {}
        for file in self.files():
            with contextlib.suppress(OSError):
                status = os.stat(file)
                stamps[file] = (status.st_ino, status.st_size, status.st_ctime_ns)
        return stamps
