"""Which threads a cgroup holds, under v1 and v2. A cgroup is named by its path, such as /a/b."""

from __future__ import annotations

import errno
import os

from cdi_hooks.errors import HookError
from cdi_hooks.linux.procfs import GONE, read_file

DEFAULT_PATH = "/sys/fs/cgroup"
_V1_CONTROLLERS = ("pids", "cpu", "memory")
# Removed meanwhile, or nested by a container deeper than a path can reach.
_OUT_OF_REACH = (errno.ENOENT, errno.ENODEV, errno.ENAMETOOLONG)


class Hierarchy:
    """The unified hierarchy, or one of v1's: runtimes give a container one path in all of them."""

    def __init__(self, path: str = DEFAULT_PATH) -> None:
        if os.path.exists(f"{path}/cgroup.controllers"):
            self.path, self._controller, self._threads_file = path, "", "cgroup.threads"
            return
        for controller in _V1_CONTROLLERS:
            if os.path.exists(f"{path}/{controller}/tasks"):
                self.path, self._controller = f"{path}/{controller}", controller
                self._threads_file = "tasks"
                return
        raise HookError(f"no cgroups are mounted at {path}", "name their folder with --cgroups")

    def cgroup_of(self, pid: int) -> str:
        """Empty once the process has ended. Outside our cgroup namespace, it starts with /.."""
        try:
            table = os.fsdecode(read_file(f"/proc/{pid}/cgroup"))
        except GONE:
            return ""
        for line in table.split("\n")[:-1]:
            _, controllers, cgroup = line.split(":", 2)
            if self._controller in controllers.split(","):
                return cgroup
        return ""

    def children(self, cgroup: str) -> list[str]:
        folder = self.path + cgroup
        try:
            # Two links mean no folders, which spares listing dozens of control files.
            if os.stat(folder).st_nlink == 2:
                return []
            with os.scandir(folder) as entries:
                return [f"{cgroup}/{entry.name}" for entry in entries if entry.is_dir()]
        except OSError as error:
            if error.errno in _OUT_OF_REACH:
                return []
            raise

    def threads(self, cgroup: str) -> set[int]:
        """Nested cgroups included. v2 lists a thread outside our PID namespace as 0."""
        tids: set[int] = set()
        pending = [cgroup]
        while pending:
            cgroup = pending.pop()
            try:
                tids.update(
                    map(int, read_file(f"{self.path}{cgroup}/{self._threads_file}").split())
                )
            except OSError as error:
                if error.errno not in _OUT_OF_REACH:
                    raise
            pending += self.children(cgroup)
        return tids
