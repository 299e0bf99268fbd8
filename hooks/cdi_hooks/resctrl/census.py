"""The containers that run now, with their classes and threads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cdi_hooks.errors import HookError
from cdi_hooks.linux import procfs
from cdi_hooks.linux.cgroups import Hierarchy
from cdi_hooks.resctrl import classify
from cdi_hooks.resctrl.policy import Policy
from cdi_hooks.resctrl.store import Record, Store, container_key

# How many cgroups a kubelet's own cgroup root may put above kubepods.
_KUBEPODS_DEPTH = 2
_JOIN_THE_HOST = "run in the host's PID and cgroup namespaces"


@dataclass
class Running:
    key: str
    class_name: str
    source: str
    cgroup: str
    tids: set[int]
    is_recorded: bool


def own_cgroup(cgroup: str, name: str) -> str:
    """The container's, given its first process's, which may be nested in it.

    Empty if the runtime made none: the cgroup is then the caller's, and holds strangers.
    """
    while cgroup.strip("/"):
        above, _, last = cgroup.rpartition("/")
        if name in (last, last.removesuffix(".scope")) or last.endswith(f"-{name}.scope"):
            return cgroup
        cgroup = above
    return ""


def _is_same_time(first: int, second: int) -> bool:
    """Taking off a time namespace's offset may round by a tick."""
    return abs(first - second) <= 1


class Census:
    def __init__(self, policy: Policy, store: Store, cgroups: Hierarchy) -> None:
        self.running: list[Running] = []
        self.dead: list[str] = []
        self.unreadable: list[str] = []
        self.problems: list[str] = []
        self._policy, self._cgroups = policy, cgroups
        self._offset = procfs.clock_offset()
        self._init_started = (procfs.start_time(1) or 0) - self._offset
        for key in store.record_keys():
            try:
                record = store.record(key)
            except HookError as error:
                self.unreadable.append(key)
                self.problems.append(str(error))
                continue
            if record:
                self._add_recorded(key, record)
        self._known = {container.cgroup: container for container in self.running}
        self._add_unseen()
        if any(0 in container.tids for container in self.running):
            raise HookError("some containers' tasks cannot be seen from here", _JOIN_THE_HOST)

    def _add_recorded(self, key: str, record: Record) -> None:
        if not _is_same_time(record.init_started, self._init_started):
            raise HookError(f"{key} was recorded in another PID namespace", _JOIN_THE_HOST)
        started = procfs.start_time(record.pid)
        if started is None or not _is_same_time(started - self._offset, record.started):
            self.dead.append(key)
            return
        cgroup = self._cgroups.cgroup_of(record.pid)
        if cgroup.startswith("/../"):
            raise HookError(f"the cgroup of {key} cannot be seen from here", _JOIN_THE_HOST)
        cgroup = own_cgroup(cgroup, record.cgroup_name)
        tids = self._cgroups.threads(cgroup) if cgroup else set(procfs.threads(record.pid))
        self.running.append(Running(key, record.class_name, record.source, cgroup, tids, True))

    def _pods(self, cgroup: str, depth: int) -> Iterator[str]:
        for child in self._cgroups.children(cgroup):
            if classify.kubernetes_qos(child):
                yield child
            elif "kubepods" in child.rpartition("/")[2] or "kubepods" in cgroup:
                yield from self._pods(child, depth)
            elif depth < _KUBEPODS_DEPTH and child not in self._known:
                yield from self._pods(child, depth + 1)

    def _add_unseen(self) -> None:
        """Sandboxes, and containers that started without the hook."""
        for pod in self._pods("", 0):
            children = self._cgroups.children(pod)
            choice = self._choice_for(pod, [self._known[x] for x in children if x in self._known])
            for cgroup in children:
                name = cgroup.rpartition("/")[2].removesuffix(".scope")
                if cgroup in self._known or name.startswith("crio-conmon-"):
                    continue
                # An unreadable record may say that the container is to be left alone.
                container_id = name.rpartition("-")[2]
                if any(key.startswith(f"{container_id}-") for key in self.unreadable):
                    continue
                if tids := self._cgroups.threads(cgroup):
                    key = container_key(container_id, cgroup)
                    self.running.append(Running(key, *choice, cgroup, tids, False))

    def _choice_for(self, pod: str, seen: list[Running]) -> tuple[str, str]:
        """Annotations are a pod's, so what they chose for one container holds for the rest."""
        annotated = {x.class_name for x in seen if x.source == classify.BY_ANNOTATION}
        if len(annotated) == 1:
            return annotated.pop(), classify.BY_ANNOTATION
        choice = classify.by_cgroup(self._policy, pod)
        return choice.name, choice.source
