"""The control groups of a policy's classes: whose they are, and what it takes to set them right."""

from __future__ import annotations

from cdi_hooks.errors import HookError
from cdi_hooks.formats import schemata
from cdi_hooks.formats.schemata import Schemata
from cdi_hooks.linux.resctrl import Mount
from cdi_hooks.resctrl.allocation import allocate
from cdi_hooks.resctrl.changes import Change
from cdi_hooks.resctrl.policy import Policy
from cdi_hooks.resctrl.store import Claim, Store


class Groups:
    """One look at the mount. What it plans counts against the free CLOSIDs."""

    def __init__(self, mount: Mount, store: Store) -> None:
        self.mount = mount
        self.store = store
        self.hardware = mount.hardware()
        self._planned: list[str] = []
        self._freed: list[str] = []

    def is_ours(self, group: str) -> bool:
        claim, inode = self.store.claim(self.mount.device, group), self.mount.inode(group)
        if claim is None or inode is None or claim.inode not in (0, inode):
            return False
        self.hardware.note_maximum(claim.mb_maximum)
        return True

    def ours(self) -> list[str]:
        return list(filter(self.is_ours, self.store.claimed_groups(self.mount.device)))

    def plan(self, policy: Policy, class_name: str, *, adopt: bool = False) -> list[Change]:
        group = policy.group(class_name)
        is_ours = self.is_ours(group)
        wanted = allocate(policy, class_name, self.hardware)
        if not is_ours and self.mount.inode(group) is None:
            self._take_closid(group)
            return [MakeGroup(self, policy, class_name, wanted)]
        if not is_ours and not adopt:
            remedy = "set a prefix in the policy, or run 'cdi-hookctl resctrl apply --adopt'"
            raise HookError(f"the group {group} was made by another tool", remedy)
        changes: list[Change] = [] if is_ours else [AdoptGroup(self, group)]
        present = self.mount.schemata(group)
        if schemata.differing(present, wanted):
            changes.append(SetSchemata(self.mount, group, present, wanted))
        return changes

    def plan_removal(self, group: str, reason: str) -> Change:
        self._freed.append(group)
        return RemoveGroup(self, group, reason)

    def _take_closid(self, group: str) -> None:
        present = [name for name in self.mount.groups() if name not in self._freed]
        limit = self.mount.group_limit()
        if len(present) + len(self._planned) < limit:
            self._planned.append(group)
            return
        ours = [name for name in present if self.is_ours(name)]
        holders = {
            "cdi-hooks": ours + self._planned,
            "other tools": [name for name in present if name not in ours],
        }
        held = " and ".join(f"{who} ({', '.join(x)})" for who, x in holders.items() if x)
        cause = f"no CLOSID is free for the group {group}: all {limit} are held by {held}"
        if not limit:
            raise HookError("this machine can monitor but not allocate", "remove the hook")
        raise HookError(cause, "remove a group, or use fewer classes")


class MakeGroup(Change):
    def __init__(self, groups: Groups, policy: Policy, class_name: str, wanted: Schemata) -> None:
        self.group = policy.group(class_name)
        reason = f"class {class_name} gets {' '.join(schemata.lines(wanted))}"
        super().__init__(f"make the group {self.group}", reason, groups.mount)
        self.groups, self.policy, self.class_name, self.wanted = groups, policy, class_name, wanted

    def _carry_out(self) -> None:
        mount, store, group = self.groups.mount, self.groups.store, self.group
        # Claimed first, so that being killed cannot leave a group that looks like another's.
        store.save_claim(mount.device, group, Claim())
        try:
            mount.make(group)
        except OSError:
            store.remove_claim(mount.device, group)
            raise
        fresh = mount.schemata(group)
        maximum = max(fresh.get("MB", {}).values(), default=0)
        store.save_claim(mount.device, group, Claim(mount.inode(group) or 0, maximum))
        self.groups.hardware.note_maximum(maximum)
        wanted = allocate(self.policy, self.class_name, self.groups.hardware)
        if schemata.differing(fresh, wanted):
            mount.write_schemata(group, wanted)


class SetSchemata(Change):
    def __init__(self, mount: Mount, group: str, present: Schemata, wanted: Schemata) -> None:
        self.new = schemata.differing(present, wanted)
        self.old = {name: present[name] for name in self.new if name in present}
        action = f"set {' '.join(schemata.lines(self.new))} in the group {group}"
        super().__init__(action, f"it has {' '.join(schemata.lines(self.old))}", mount)
        self.mount, self.group, self.wanted = mount, group, wanted

    def _carry_out(self) -> None:
        # All lines, so that a copy of the mount in plain files ends up whole as well.
        self.mount.write_schemata(self.group, self.wanted)


class AdoptGroup(Change):
    def __init__(self, groups: Groups, group: str) -> None:
        super().__init__(f"adopt the group {group}", "--adopt asks for it")
        self.mount, self.store, self.group = groups.mount, groups.store, group

    def _carry_out(self) -> None:
        claim = Claim(self.mount.inode(self.group) or 0)
        self.store.save_claim(self.mount.device, self.group, claim)


class RemoveGroup(Change):
    def __init__(self, groups: Groups, group: str, reason: str) -> None:
        super().__init__(f"remove the group {group}", reason)
        self.mount, self.store, self.group = groups.mount, groups.store, group

    def _carry_out(self) -> None:
        self.mount.remove(self.group)
        self.store.remove_claim(self.mount.device, self.group)
