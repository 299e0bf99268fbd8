"""cdi-hookctl spec: the CDI specs of a host."""

from cdi_hooks.ctl.output import Commands
from cdi_hooks.ctl.spec import adopt, check, generate, inject, listing


def register(commands: Commands) -> None:
    summary = "list, check, adopt, generate and inject CDI specs"
    parser = commands.add_parser("spec", help=summary, description=summary)
    subcommands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in (listing, check, adopt, generate, inject):
        command.register(subcommands)
