"""Give the node's hooks the ConfigMap's policy, by a link at the default path."""

import contextlib
import os
from pathlib import Path

from cdi_hooks.cdi import backup, files
from cdi_hooks.errors import HookError
from cdi_hooks.linux.resctrl import Mount
from cdi_hooks.resctrl.allocation import allocate
from cdi_hooks.resctrl.policy import DEFAULT_PATH, parse_policy

_LINK = Path(DEFAULT_PATH)
_BACKUP = Path(DEFAULT_PATH + backup.SUFFIX)


class NodePolicy:
    def __init__(self, home: Path) -> None:
        self._copy = home / _LINK.name

    @property
    def is_published(self) -> bool:
        return self._is_linked() and self._copy.exists()

    def publish(self, source: str, name: str, mount: Mount | None) -> None:
        """Only a policy that reconcile would take, so that it and the hooks never disagree."""
        if (text := files.read_if_present(source)) is None:
            raise HookError(f"there is no {name}", "put it in the ConfigMap")
        if text != files.read_if_present(str(self._copy)):
            policy = parse_policy(name, text)
            if mount:
                for class_name in policy.classes:
                    allocate(policy, class_name, mount.hardware())
            files.replace(str(self._copy), text)
            print(f"took the policy from {name}")
        if not self._is_linked():
            self._link()

    def withdraw(self) -> None:
        if not self._is_linked():
            return
        if os.path.lexists(_BACKUP):
            _BACKUP.rename(_LINK)
            return
        _LINK.unlink()
        with contextlib.suppress(OSError):  # It holds other files.
            _LINK.parent.rmdir()

    def _is_linked(self) -> bool:
        return _LINK.is_symlink() and _LINK.readlink() == self._copy

    def _link(self) -> None:
        _LINK.parent.mkdir(exist_ok=True)
        if os.path.lexists(_LINK):
            if not os.path.lexists(_BACKUP):
                os.link(_LINK, _BACKUP, follow_symlinks=False)
                print(f"kept the node's own policy as {_BACKUP}")
            elif not os.path.samestat(_LINK.lstat(), _BACKUP.lstat()):
                cause = f"something else wrote {_LINK}, and {_BACKUP} is taken"
                raise HookError(cause, "remove one of them, and edit the ConfigMap instead")
        link = _LINK.with_name(f".{_LINK.name}.next")
        link.unlink(missing_ok=True)
        link.symlink_to(self._copy)
        link.rename(_LINK)
