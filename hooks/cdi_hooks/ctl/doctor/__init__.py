"""cdi-hookctl doctor: whether this node is fit for the hooks, and what to do where it is not."""

import dataclasses
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator

from cdi_hooks.cdi.registry import Registry
from cdi_hooks.ctl.doctor import engines, installation, kernel, nvidia, resctrl, specs, trial
from cdi_hooks.ctl.doctor.result import Result
from cdi_hooks.ctl.output import Commands, add_command, print_json, print_table
from cdi_hooks.ctl.spec.common import add_spec_dir, launcher, spec_folders
from cdi_hooks.errors import BadInput, HookError

Check = Callable[[], Iterable[Result]]


def register(commands: Commands) -> None:
    summary = "check this node, and give the remedy for each fault"
    parser = add_command(commands, "doctor", summary, run, with_json=True)
    summary = "also start a tiny container, and prove that the hooks ran"
    parser.add_argument("--run", dest="starts_container", action="store_true", help=summary)
    parser.add_argument("--runtime", metavar="PROGRAM", help="for --run (default: runc, else crun)")
    summary = "the cdi-hook to check (default: the one beside this program)"
    parser.add_argument("--hook-path", metavar="FILE", help=summary)
    summary = "containerd's configuration, if it is started with another than the default"
    parser.add_argument("--containerd-config", metavar="FILE", help=summary)
    add_spec_dir(parser)


def run(arguments: Namespace) -> int:
    if arguments.runtime is not None and not arguments.starts_container:
        raise BadInput("--runtime names what --run uses", "add --run")
    findings = [
        (name, result) for name, check in _checks(arguments).items() for result in _results(check)
    ]
    failures, warnings = (
        sum(result.status == status for _, result in findings) for status in ("failure", "warning")
    )
    if arguments.json:
        listed = [{"check": name, **dataclasses.asdict(result)} for name, result in findings]
        print_json({"failures": failures, "warnings": warnings, "findings": listed})
    else:
        print_table(row for name, result in findings for row in _rows(name, result))
        print(f"failures: {failures}, warnings: {warnings}")
    return 1 if failures else 0


def _checks(arguments: Namespace) -> dict[str, Check]:
    registry = Registry(spec_folders(arguments))
    checks: dict[str, Check] = {
        "kernel": kernel.check_features,
        "sandbox": kernel.check_sandbox,
        "installation": lambda: installation.check(launcher(arguments)),
        "driver": nvidia.check_driver,
        "gpus": nvidia.check_gpus,
        "resctrl": resctrl.check,
        "specs": lambda: specs.check(registry),
        "engines": lambda: engines.check(registry, arguments.containerd_config),
    }
    if arguments.starts_container:
        checks["container"] = lambda: trial.check(launcher(arguments), arguments.runtime)
    return checks


def _results(check: Check) -> Iterator[Result]:
    """A check that breaks off hides no other."""
    try:
        yield from check()
    except HookError as error:
        yield Result("failure", error.cause, error.remedy)
    except OSError as error:
        cause = f"cannot use {error.filename or 'the kernel'}: {error.strerror}"
        yield Result("failure", cause, "check it, and run doctor as root")


def _rows(name: str, result: Result) -> Iterator[tuple[str, str, str]]:
    yield result.status, name, result.summary
    if result.remedy:
        yield "", "", f"remedy: {result.remedy}"
