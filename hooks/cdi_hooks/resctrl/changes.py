"""The steps that change the mount or the store, shared by the hook and cdi-hookctl."""

from __future__ import annotations

import errno

from cdi_hooks.container import Container
from cdi_hooks.errors import HookError
from cdi_hooks.linux.resctrl import Mount
from cdi_hooks.plan import Step
from cdi_hooks.resctrl.store import Record, Store

MONITOR_PREFIX = "cdi-hooks-"

_REMEDIES = {
    errno.EACCES: "run as root",
    errno.EPERM: "run as root",
    errno.EROFS: "mount it read-write",
    errno.EBUSY: "remove unused monitoring groups, or wait for freed RMIDs to drain",
    errno.ENOSPC: "remove a group that is not needed",
}


def explain(action: str, error: OSError, mount: Mount | None = None) -> HookError:
    """With a mount, the kernel's own words for a refusal are the cause."""
    is_refusal = error.errno in (errno.EINVAL, errno.EBUSY, errno.ENOSPC)
    cause = (mount.last_complaint() if mount and is_refusal else "") or error.strerror
    remedy = _REMEDIES.get(error.errno or 0, "check 'cdi-hookctl resctrl status'")
    return HookError(f"cannot {action}: {cause}", remedy)


def monitor_path(group: str, key: str) -> str:
    return f"{group}/mon_groups/{MONITOR_PREFIX}{key}"


class Change(Step):
    def __init__(self, action: str, reason: str, mount: Mount | None = None) -> None:
        super().__init__(reason)
        self.action = action
        self._refuser = mount

    def apply(self, container: Container | None = None) -> None:
        try:
            self._carry_out()
        except OSError as error:
            raise explain(self.action, error, self._refuser) from None

    def _carry_out(self) -> None:
        raise NotImplementedError


class SaveRecord(Change):
    def __init__(self, store: Store, key: str, record: Record) -> None:
        super().__init__(f"record the container in {store.path}", "reconcile goes by it")
        self.store, self.key, self.record = store, key, record

    def _carry_out(self) -> None:
        self.store.save_record(self.key, self.record)


class RemoveRecord(Change):
    def __init__(self, store: Store, key: str, reason: str) -> None:
        super().__init__(f"forget the container {key}", reason)
        self.store, self.key = store, key

    def _carry_out(self) -> None:
        self.store.remove_record(self.key)


class MakeMonitor(Change):
    def __init__(self, mount: Mount, path: str) -> None:
        super().__init__(f"make the monitoring group {path}", "the policy has monitor on", mount)
        self.mount, self.path = mount, path

    def _carry_out(self) -> None:
        self.mount.make(self.path)


class RemoveMonitor(Change):
    def __init__(self, mount: Mount, path: str, reason: str) -> None:
        super().__init__(f"remove the monitoring group {path}", reason)
        self.mount, self.path = mount, path

    def _carry_out(self) -> None:
        self.mount.remove(self.path)


class AddTasks(Change):
    def __init__(self, mount: Mount, group: str, tids: list[int], reason: str) -> None:
        count = f"{len(tids)} task{'s' * (len(tids) != 1)}"
        super().__init__(f"move {count} to {group}", reason, mount)
        self.mount, self.group, self.tids = mount, group, tids
        self.moved: list[int] = []

    def _carry_out(self) -> None:
        self.moved = self.mount.add_tasks(self.group, self.tids)
