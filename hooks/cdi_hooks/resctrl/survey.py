"""Compare a host with its policy: what status shows, and what reconcile does about it."""

from __future__ import annotations

from dataclasses import dataclass, field

from cdi_hooks.errors import HookError
from cdi_hooks.linux.cgroups import Hierarchy
from cdi_hooks.resctrl import changes
from cdi_hooks.resctrl.census import Census, Running
from cdi_hooks.resctrl.changes import Change
from cdi_hooks.resctrl.classify import BY_ANNOTATION
from cdi_hooks.resctrl.groups import Groups
from cdi_hooks.resctrl.policy import Policy


@dataclass
class Tally:
    containers: list[Running] = field(default_factory=list)
    misplaced: int = 0
    problem: str = ""
    has_drifted: bool = False


class Survey:
    def __init__(self, policy: Policy, groups: Groups, cgroups: Hierarchy) -> None:
        self._policy, self._groups, self._mount = policy, groups, groups.mount
        self.tallies = {name: Tally() for name in policy.classes}
        # Within a job, each change needs those before it. Jobs fail apart.
        self.jobs: list[list[Change]] = []
        # Cgroups are read first: a task that is born later then cannot seem misplaced.
        census = Census(policy, groups.store, cgroups)
        self.problems = census.problems
        self.ours = groups.ours()
        self.foreign = [name for name in self._mount.groups() if name not in self.ours]
        self._members = {group: self._mount.tasks(group) for group in self.ours}
        self._monitors = {path for group in self.ours for path in self._mount.monitors(group)}
        self._in_our_groups = set[int]().union(*self._members.values())
        self._off_limits = self._tasks_of_other_tools()

        for container in census.running:
            if container.class_name in self.tallies and not self._is_anothers(container):
                self.tallies[container.class_name].containers.append(container)
        self._sweep(census)
        for name in policy.classes:
            self._plan_group(name)
        monitors = policy.monitor and self._mount.can_monitor()
        for name, tally in self.tallies.items():
            for container in tally.containers:
                self._plan_tasks(policy.group(name), container, tally, monitors)

    def _tasks_of_other_tools(self) -> set[int]:
        """Moving a task takes it out of its monitoring group too, so those count as well."""
        monitors = [path for path in self._monitors if not _is_our_monitor(path)]
        paths = (*self.foreign, *self._mount.monitors(""), *monitors)
        return set[int]().union(*map(self._mount.tasks, paths))

    def _is_anothers(self, container: Running) -> bool:
        """With no record, that is the only sign of linux.intelRdt or of another tool's choice."""
        if container.is_recorded:
            return False
        if not container.tids.isdisjoint(self._off_limits):
            return True
        members = self._members.get(self._policy.group(container.class_name), set())
        elsewhere = (container.tids - members) & self._in_our_groups
        return bool(elsewhere) and container.source != BY_ANNOTATION

    def _sweep(self, census: Census) -> None:
        policy, groups = self._policy, self._groups
        wanted = {
            changes.monitor_path(policy.group(name), container.key)
            for name, tally in self.tallies.items()
            for container in tally.containers
            if policy.monitor
        }
        wanted.update(changes.monitor_path(g, key) for g in self.ours for key in census.unreadable)
        for path in sorted(filter(_is_our_monitor, self._monitors - wanted)):
            self.jobs.append([changes.RemoveMonitor(self._mount, path, "no container needs it")])
        for key in census.dead:
            self.jobs.append([changes.RemoveRecord(groups.store, key, "its process has ended")])
        named = set(map(policy.group, policy.classes))
        for group in self.ours:
            if group not in named and not self._members[group]:
                self.jobs.append([groups.plan_removal(group, "it is empty, and has no class")])

    def _plan_group(self, name: str) -> None:
        tally = self.tallies[name]
        try:
            if job := self._groups.plan(self._policy, name):
                self.jobs.append(job)
                tally.has_drifted = self._policy.group(name) in self.ours
        except HookError as error:
            tally.problem = str(error)
            self.problems.append(tally.problem)

    def _plan_tasks(self, group: str, container: Running, tally: Tally, monitors: bool) -> None:
        tids = container.tids - self._off_limits
        missing = tids - self._members.get(group, set())
        tally.misplaced += len(missing)
        if tally.problem and group not in self.ours:
            return
        reason = f"container {container.key} is of class {container.class_name}"
        job: list[Change] = []
        if missing:
            job.append(changes.AddTasks(self._mount, group, sorted(missing), reason))
        if monitors:
            path = changes.monitor_path(group, container.key)
            if path not in self._monitors:
                job.append(changes.MakeMonitor(self._mount, path))
            if unwatched := tids - self._mount.tasks(path):
                job.append(changes.AddTasks(self._mount, path, sorted(unwatched), reason))
        if job:
            self.jobs.append(job)


def _is_our_monitor(path: str) -> bool:
    return path.rpartition("/")[2].startswith(changes.MONITOR_PREFIX)
