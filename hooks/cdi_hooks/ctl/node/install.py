"""cdi-hookctl node install: put this version on the node, and keep the node as it should be."""

import os
import sys
from argparse import Namespace

from cdi_hooks.ctl.node import pod
from cdi_hooks.ctl.node.policy import NodePolicy
from cdi_hooks.ctl.node.readiness import Readiness
from cdi_hooks.ctl.node.resctrl import NodeResctrl
from cdi_hooks.ctl.node.specs import SpecWatch
from cdi_hooks.ctl.node.versions import Versions
from cdi_hooks.errors import HookError


def run(arguments: Namespace) -> int:
    installer = Installer(arguments)
    readiness = Readiness(pod.held(arguments.status_file))
    pod.enter(arguments.host)
    installer.install()
    return pod.repeat(installer.make_pass, arguments.interval, readiness)


class Installer:
    def __init__(self, arguments: Namespace) -> None:
        self._versions = Versions()
        self._image_copy = pod.held(sys.prefix)
        self._specs = SpecWatch(arguments.spec_dir, self._versions.launcher)
        self._policy = NodePolicy(self._versions.home)
        self._policy_name = arguments.policy
        self._policy_source = arguments.policy and pod.held(arguments.policy)
        self._resctrl = NodeResctrl(arguments.metrics_file)

    def install(self) -> None:
        self._versions.install(self._image_copy)

    def make_pass(self) -> list[str]:
        # The specs name it, so without it no container of theirs starts.
        if not os.path.exists(self._versions.launcher):
            self.install()
        self._specs.look()
        left = [] if self._specs.has_run else ["the specs are yet to be adopted"]
        if self._policy_source:
            mount = self._resctrl.mount()
            try:
                self._policy.publish(self._policy_source, self._policy_name, mount)
            except HookError as error:
                left.append(f"the node's policy stays as it is: {error}")
            if mount and self._policy.is_published:
                self._resctrl.reconcile()
        self._versions.prune()
        return left
