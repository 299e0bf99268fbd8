"""The flags that say where the policy, the mount and the state are, and what they lead to."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from cdi_hooks.linux import cgroups
from cdi_hooks.linux.resctrl import Mount
from cdi_hooks.report import printable
from cdi_hooks.resctrl import policy, store
from cdi_hooks.resctrl.groups import Groups
from cdi_hooks.resctrl.survey import Survey

_PLACES = {
    "policy": ("FILE", f"instead of {policy.DEFAULT_PATH}"),
    "cgroups": ("DIR", f"instead of {cgroups.DEFAULT_PATH}"),
    "mount": ("DIR", "where resctrl is mounted; found if not given"),
    "state-dir": ("DIR", f"instead of {store.DEFAULT_PATH}"),
}


def _path(text: str) -> str:
    if not text:
        raise ArgumentTypeError("it is empty; give a path, or leave it out")
    return text


def seconds(text: str) -> float:
    if not 0.01 <= float(text) <= 86400:
        raise ArgumentTypeError("give 0.01 to 86400 seconds")
    return float(text)


def add_places(parser: ArgumentParser, *more: str) -> None:
    for name in (*more, "mount", "state-dir"):
        metavar, summary = _PLACES[name]
        parser.add_argument(f"--{name}", metavar=metavar, help=summary, type=_path)


@contextmanager
def open_groups(arguments: Namespace, *, lock: bool) -> Iterator[Groups]:
    mount = Mount(arguments.mount or "")
    fd = mount.lock() if lock else None
    try:
        yield Groups(mount, store.Store(arguments.state_dir or ""))
    finally:
        if fd is not None:
            os.close(fd)


def survey(arguments: Namespace, rules: policy.Policy, groups: Groups) -> Survey:
    return Survey(rules, groups, cgroups.Hierarchy(arguments.cgroups or cgroups.DEFAULT_PATH))


def warn(text: str) -> None:
    print(f"cdi-hookctl: warning: {printable(text)}", file=sys.stderr)
