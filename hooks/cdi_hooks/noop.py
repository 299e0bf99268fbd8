"""noop: nothing, to test that a runtime can call cdi-hook."""

from __future__ import annotations

from cdi_hooks.container import Container
from cdi_hooks.hook import Hook
from cdi_hooks.plan import Step


class Noop(Hook):
    needs_container = False

    def lock(self, container: Container) -> None:
        pass

    def plan(self, container: Container) -> list[Step]:
        return []


HOOK = Noop
