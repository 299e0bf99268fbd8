"""cdi-hookctl spec check: what is invalid or stale, where, and what to do about it."""

import dataclasses
from argparse import Namespace

from cdi_hooks.cdi.check import check
from cdi_hooks.cdi.registry import Registry
from cdi_hooks.ctl.output import Commands, add_command, print_json
from cdi_hooks.ctl.spec.common import add_spec_dir, spec_folders
from cdi_hooks.report import printable


def register(commands: Commands) -> None:
    summary = "check the specs against the CDI specification and against this host"
    add_spec_dir(add_command(commands, "check", summary, run, with_json=True))


def run(arguments: Namespace) -> int:
    registry = Registry(spec_folders(arguments))
    findings = check(registry)
    failures = sum(finding.is_failure for finding in findings)
    if arguments.json:
        print_json([dataclasses.asdict(finding) for finding in findings])
    else:
        for finding in findings:
            print(printable(str(finding)))
        warnings = len(findings) - failures
        print(f"devices: {len(registry.devices)}, problems: {failures}, warnings: {warnings}")
    return 1 if failures else 0
