"""What a spec's hook entry asks of cdi-hook or of NVIDIA's program, and entries that ask it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cdi_hooks.commandline import COMMON_FLAGS, HOOKS, hook_class
from cdi_hooks.errors import BadInput, HookError
from cdi_hooks.flags import Flag, Options, split_calls

Entry: TypeAlias = dict[str, Any]

LAUNCHER = "cdi-hook"
# Without one real variable, runc 1.1 hands a hook the container's environment.
PLACEHOLDER_ENV = "CDI_HOOKS=1"

_TAKES_VALUE = {flag.name for flag in COMMON_FLAGS if flag.placeholder}


@dataclass(frozen=True)
class Call:
    name: str
    flags: tuple[str, ...] = ()
    is_ours: bool = True  # whether the entry names our launcher, not NVIDIA's program

    def value(self, flag: str) -> str:
        try:
            options = Options([*self.flags], [Flag(flag, "VALUE", "")], ignore_unknown=True)
        except BadInput:
            return ""
        return options.text(flag)


def in_entry(entry: Entry) -> list[Call]:
    """Empty for another program, and at startContainer, where the path is the container's."""
    program, args = os.path.basename(entry["path"]), entry.get("args", [])
    is_nvidias = program == "nvidia-cdi-hook" or (program == "nvidia-ctk" and "hook" in args[1:])
    is_ours = not is_nvidias and LAUNCHER in (program, *args[:1])
    if not (is_nvidias or is_ours) or entry["hookName"] == "startContainer":
        return []
    parts = split_calls(args[1:], _TAKES_VALUE)
    # A common flag counts for the whole chain, so each part must carry it when they are split.
    common = chain_wide([flag for _, flags in parts for flag in flags])
    return [
        Call(name, (*flags, *(() if chain_wide(flags) == common else common)), is_ours)
        for name, flags in parts
    ]


def chain_wide(flags: Sequence[str]) -> list[str]:
    try:
        options = Options([*flags], COMMON_FLAGS, ignore_unknown=True)
    except BadInput:
        return []
    return [f"--{f.name}={options.text(f.name)}" for f in COMMON_FLAGS if options.all(f.name)]


def objection(call: Call) -> HookError | None:
    """Why this installation would refuse the call or do nothing for it."""
    if call.name not in HOOKS:
        return HookError(f"cdi-hook has no hook '{call.name}'", "cdi-hook --help lists its hooks")
    kind = hook_class(call.name)
    try:
        kind(Options([*call.flags], [*kind.flags, *COMMON_FLAGS]))
    except HookError as error:
        return HookError(f"cdi-hook {call.name} refuses its flags: {error.cause}", error.remedy)
    return None


def arguments(calls: Sequence[Call]) -> list[str]:
    words = [word for call in calls for word in ("--then", call.name, *call.flags)][1:]
    return [LAUNCHER, "run", *words] if len(calls) > 1 else [LAUNCHER, *words]


def entries(stage: str, launcher: str, calls: Sequence[Call], *, fuse: bool) -> list[Entry]:
    groups = [calls] if fuse and calls else [[call] for call in calls]
    return [
        {"hookName": stage, "path": launcher, "args": arguments(group), "env": [PLACEHOLDER_ENV]}
        for group in groups
    ]
