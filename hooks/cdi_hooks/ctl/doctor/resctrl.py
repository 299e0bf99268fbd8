"""The resctrl mount, and whether the policy can be carried out on it."""

import os
from collections.abc import Iterator

from cdi_hooks.ctl.doctor.result import Result
from cdi_hooks.errors import HookError
from cdi_hooks.linux import cgroups
from cdi_hooks.linux.resctrl import DEFAULT_PATH, Mount
from cdi_hooks.resctrl.groups import Groups, SetSchemata
from cdi_hooks.resctrl.policy import load_policy
from cdi_hooks.resctrl.store import Store


def check() -> Iterator[Result]:
    try:
        mount = Mount()
    except HookError as error:
        if os.path.isdir(DEFAULT_PATH):
            yield Result("warning", error.cause, error.remedy)
        else:
            yield Result("absent", error.cause)
        load_policy(None)  # A fault in it is a fault on every node that shares it.
        return

    groups = Groups(mount, Store())
    resources = [*groups.hardware.caches, *["MB"] * bool(groups.hardware.bandwidth)]
    usage = f"{len(mount.groups())} of {mount.group_limit()} groups in use"
    yield Result("ok", f"{mount.path} controls {', '.join(resources) or 'nothing'}, with {usage}")

    policy, faults = load_policy(None), []
    for name in policy.classes:
        try:
            if any(isinstance(change, SetSchemata) for change in groups.plan(policy, name)):
                cause = f"the group {policy.group(name)} differs from {policy.source}"
                faults.append(Result("warning", cause, "run 'cdi-hookctl resctrl apply'"))
        except HookError as error:
            faults.append(Result("failure", f"class {name}: {error.cause}", error.remedy))
    yield from faults or [Result("ok", f"every class of {policy.source} fits this machine")]
    try:
        cgroups.Hierarchy()
    except HookError as error:
        yield Result("warning", f"{error.cause}, and reconcile needs them", "mount them there")
