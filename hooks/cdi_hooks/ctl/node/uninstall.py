"""cdi-hookctl node uninstall: undo the installation, its files last."""

import contextlib
import os
import shutil
import time
from argparse import Namespace

from cdi_hooks.ctl.node import pod
from cdi_hooks.ctl.node.dependants import dependants
from cdi_hooks.ctl.node.policy import NodePolicy
from cdi_hooks.ctl.node.readiness import Readiness
from cdi_hooks.ctl.node.resctrl import NodeResctrl
from cdi_hooks.ctl.node.specs import SpecWatch
from cdi_hooks.ctl.node.versions import Versions
from cdi_hooks.resctrl import store


def run(arguments: Namespace) -> int:
    remover = Remover(arguments)
    readiness = Readiness(pod.held(arguments.status_file))
    pod.enter(arguments.host)
    return pod.repeat(remover.make_pass, arguments.interval, readiness)


class Remover:
    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._versions = Versions()
        self._specs = SpecWatch(arguments.spec_dir, None)
        self._resctrl = NodeResctrl()
        self._last_needed = time.monotonic()

    def make_pass(self) -> list[str]:
        home = self._versions.home
        # Without it, any adopted spec or group is another installation's.
        if not home.exists():
            return []
        self._specs.look()
        left = ["the specs are yet to be reverted"]
        if self._specs.has_run:
            left = list(dependants(str(home), self._specs.files(), self._arguments.bundles))
        self._resctrl.reset()
        if left:
            self._last_needed = time.monotonic()
            return left
        if time.monotonic() - self._last_needed < self._arguments.grace:
            return ["the files stay a moment, for containers that are about to start"]

        NodePolicy(home).withdraw()
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(os.path.dirname(store.DEFAULT_PATH))
        self._versions.remove_all()
        print(f"removed {home}")
        return []
