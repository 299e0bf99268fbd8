"""The status file: a line for each thing left to do, so an empty one means ready."""

from argparse import Namespace

from cdi_hooks.cdi.files import read_if_present
from cdi_hooks.ctl.spec.common import say
from cdi_hooks.report import printable
from cdi_hooks.resctrl.store import replace_file


class Readiness:
    def __init__(self, path: str) -> None:
        self._path = path
        # The file outlives a restart of the container.
        self._left = ["starting"]
        self._write()

    def report(self, left: list[str]) -> None:
        if left == self._left:
            return
        for line in [line for line in left if line not in self._left] if left else ["ready"]:
            say(line)
        self._left = left
        self._write()

    def _write(self) -> None:
        replace_file(self._path, "".join(f"{printable(x)}\n" for x in self._left).encode())


def run(arguments: Namespace) -> int:
    left = read_if_present(arguments.status_file)
    print("starting\n" if left is None else left.decode(errors="replace"), end="")
    return 0 if left == b"" else 1
