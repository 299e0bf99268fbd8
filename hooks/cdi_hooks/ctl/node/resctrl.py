"""Reconcile and reset on a node that may have no resctrl, or mount it only later."""

import os
from argparse import Namespace

from cdi_hooks.ctl.resctrl.host import open_groups
from cdi_hooks.ctl.resctrl.reconcile import Reconciler
from cdi_hooks.ctl.spec.common import say
from cdi_hooks.errors import HookError
from cdi_hooks.linux import procfs
from cdi_hooks.linux.cgroups import Hierarchy
from cdi_hooks.linux.resctrl import Mount


class NodeResctrl:
    def __init__(self, metrics_file: str | None = None) -> None:
        places = dict.fromkeys(("policy", "mount", "state_dir", "cgroups"))
        self._arguments = Namespace(**places, metrics_file=metrics_file)
        self._reconciler: Reconciler | None = None
        self._absence = ""

    def mount(self) -> Mount | None:
        try:
            return Mount()
        except HookError as error:
            if error.cause != self._absence:
                say(f"resctrl is left alone: {error}")
            self._absence = error.cause
            return None

    def reconcile(self) -> None:
        if self._reconciler is None:
            _require_host_namespaces()
            self._reconciler = Reconciler(self._arguments)
        self._reconciler.make_pass()

    def reset(self) -> None:
        if self.mount():
            with open_groups(self._arguments, lock=True) as groups:
                for name in groups.ours():
                    groups.plan_removal(name, "cdi-hooks is uninstalled").apply()
                    print(f"removed the group {name}")


def _require_host_namespaces() -> None:
    """In others, reconcile would move the wrong tasks or none."""
    if procfs.own_pid() != os.getpid():
        raise HookError("reconcile needs the node's PID namespace", "set hostPID: true")
    if Hierarchy().cgroup_of(1).startswith("/.."):
        raise HookError("reconcile needs the node's cgroup namespace", "set privileged: true")
