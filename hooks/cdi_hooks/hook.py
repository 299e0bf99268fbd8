"""What run.py needs to know of a hook."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cdi_hooks.container import Container
    from cdi_hooks.flags import Flag, Options
    from cdi_hooks.plan import Step


class Hook:
    flags: tuple[Flag, ...] = ()
    # Whether the container starts, with a warning, when the hook cannot do its work.
    fails_open = False
    needs_container = True

    def __init__(self, options: Options) -> None:
        """Check the flags' values, before anything is read. Raises BadInput."""

    def joined_with(self, following: Hook) -> Hook | None:
        """One hook that does the work of both for less, if there is one."""
        return None

    def lock(self, container: Container) -> None:
        """Keep other hooks out from before the plan until the process ends. Not in a dry run."""
        container.root().lock()

    def plan(self, container: Container) -> list[Step]:
        """Observe and decide. Changes nothing."""
        raise NotImplementedError
