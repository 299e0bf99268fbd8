"""cdi-hookctl resctrl: manage the groups of the policy's classes."""

from cdi_hooks.ctl.output import Commands
from cdi_hooks.ctl.resctrl import apply, koordinator, reconcile, status


def register(commands: Commands) -> None:
    summary = "manage cache and memory-bandwidth classes"
    parser = commands.add_parser("resctrl", help=summary, description=summary)
    subcommands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in (apply, reconcile, status, koordinator):
        command.register(subcommands)
