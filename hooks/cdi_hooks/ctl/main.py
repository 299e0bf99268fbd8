"""The command line of cdi-hookctl."""

import argparse
import signal
import sys

from cdi_hooks import __version__
from cdi_hooks.ctl import doctor, explain, ldcache, node, probe, resctrl, spec
from cdi_hooks.errors import HookError
from cdi_hooks.report import printable


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cdi-hookctl", description="Inspect and manage what cdi-hook does."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in (doctor, explain, ldcache, node, probe, resctrl, spec):
        command.register(commands)
    return parser


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    arguments = build_parser().parse_args()
    try:
        status: int = arguments.run(arguments)
    except HookError as error:
        return _fail(str(error), error.exit_status)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        return _fail(f"{subject}{error.strerror}; check the path and your permissions", 1)
    except KeyboardInterrupt:
        return 130
    return status


def _fail(message: str, status: int) -> int:
    print(f"cdi-hookctl: error: {printable(message)}", file=sys.stderr)
    return status
