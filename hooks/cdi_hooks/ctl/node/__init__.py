"""cdi-hookctl node: what the DaemonSet's pod runs. docs/kubernetes.md describes it."""

from argparse import ArgumentParser

from cdi_hooks.ctl.node import install, readiness, uninstall
from cdi_hooks.ctl.output import Commands, add_command
from cdi_hooks.ctl.resctrl.host import seconds
from cdi_hooks.ctl.spec.common import add_spec_dir


def register(commands: Commands) -> None:
    summary = "from a pod: keep this installation on the pod's node, or take it off"
    parser = commands.add_parser("node", help=summary, description=summary)
    subcommands = parser.add_subparsers(metavar="COMMAND", required=True)

    summary = "install, then keep the specs adopted and resctrl reconciled"
    installer = add_command(subcommands, "install", summary, install.run)
    _add_pod_flags(installer)
    summary = "the resctrl policy for the node; without it, resctrl is left alone"
    installer.add_argument("--policy", metavar="FILE", help=summary)
    summary = "write reconcile's Prometheus text file at this path of the node"
    installer.add_argument("--metrics-file", metavar="FILE", help=summary)

    summary = "undo all that install did, then wait to be stopped"
    remover = add_command(subcommands, "uninstall", summary, uninstall.run)
    _add_pod_flags(remover)
    summary = "how long the files stay for containers that are about to start (default: 30)"
    remover.add_argument("--grace", metavar="SECONDS", type=seconds, default=30.0, help=summary)
    summary = "where another engine keeps its containers' bundles, as a pattern; repeats"
    remover.add_argument("--bundles", metavar="GLOB", action="append", default=[], help=summary)

    summary = "exit 0 once install or uninstall has done its work, else say what is left"
    _add_status_flag(add_command(subcommands, "ready", summary, readiness.run))


def _add_pod_flags(parser: ArgumentParser) -> None:
    summary = "where the node's root folder is mounted"
    parser.add_argument("--host", metavar="DIR", required=True, help=summary)
    summary = "the time between passes (default: 1)"
    parser.add_argument("--interval", metavar="SECONDS", type=seconds, default=1.0, help=summary)
    add_spec_dir(parser)
    _add_status_flag(parser)


def _add_status_flag(parser: ArgumentParser) -> None:
    summary = "the pod's file that holds what is left to do"
    parser.add_argument("--status-file", metavar="FILE", required=True, help=summary)
