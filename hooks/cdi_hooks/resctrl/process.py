"""Find and move the container's first process, at whichever stage the hook runs.

resctrl takes a task id in the writer's PID namespace, and a wrong id seldom fails: 0 moves the
hook itself, and 1 may be the host's init. At createContainer the hook is in the container's
namespaces but still sees the host's /proc, and crun's state has no pid.
"""

from __future__ import annotations

import os

from cdi_hooks.errors import HookError
from cdi_hooks.formats.oci import State
from cdi_hooks.linux import procfs
from cdi_hooks.linux.resctrl import Mount
from cdi_hooks.resctrl.changes import Change

USE_CREATE_RUNTIME = "run this hook at createRuntime"
_MAX_ROUNDS = 10


class Process:
    def __init__(self, pid: int, depth: int) -> None:
        self.pid = pid  # As /proc numbers it.
        self._depth = depth  # How many PID namespaces below that of /proc the hook is.

    def tids(self) -> list[int]:
        """Its threads, as the hook must write them."""
        threads = procfs.threads(self.pid)
        if not self._depth:
            return threads
        return [ids[self._depth] for ids in map(procfs.numbers, threads) if len(ids) > self._depth]


class Place(Change):
    def __init__(self, mount: Mount, group: str, process: Process) -> None:
        action = f"move process {process.pid} to {group}"
        super().__init__(action, "all that it starts inherits the group", mount)
        self.mount, self.group, self.process = mount, group, process

    def _carry_out(self) -> None:
        # A thread that is not yet moved may start another, so look again until none is new.
        moved: set[int] = set()
        for _ in range(_MAX_ROUNDS):
            new = [tid for tid in self.process.tids() if tid not in moved]
            if not new:
                break
            moved.update(self.mount.add_tasks(self.group, new))
        if not moved:
            raise HookError(f"process {self.process.pid} has ended", "start the container again")


def _first_in_our_mount_namespace() -> int:
    """The furthest such ancestor, since a shell may wrap the hook. 0 if there is none."""
    pid, found = procfs.own_pid(), 0
    namespace = procfs.mount_namespace(pid)
    while (pid := procfs.parent(pid)) and procfs.mount_namespace(pid) == namespace:
        found = pid
    return found if pid else 0


def find_process(state: State) -> Process | None:
    """None if the state names no process, as when it was written by hand."""
    own_numbers = procfs.numbers(procfs.own_pid())
    depth = len(own_numbers) - 1
    is_crun_inside = not state.pid and bool(state.root) and state.status in ("creating", "created")
    if not state.pid and not is_crun_inside:
        return None
    if state.pid and not depth:
        if state.pid in (1, os.getpid()):
            who = "the host's init" if state.pid == 1 else "the hook itself"
            raise HookError(f"the state's pid {state.pid} is {who}", USE_CREATE_RUNTIME)
        return Process(state.pid, 0)

    pid = _first_in_our_mount_namespace()
    numbers = procfs.numbers(pid) if pid else []
    if len(numbers) != len(own_numbers) or state.pid not in (0, *numbers):
        raise HookError("cannot tell which process is the container's", USE_CREATE_RUNTIME)
    return Process(pid, depth)


def cgroup_name(cgroups_path: str, container_id: str) -> str:
    """What the name of the container's own cgroup is, or ends in but for ".scope"."""
    fields = cgroups_path.split(":")
    if len(fields) == 3 and "/" not in cgroups_path:  # systemd's slice:prefix:name
        return fields[2] or container_id
    return cgroups_path.rstrip("/").rpartition("/")[2] or container_id
