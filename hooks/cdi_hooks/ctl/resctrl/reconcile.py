"""cdi-hookctl resctrl reconcile: keep groups and tasks as the policy wants them."""

import signal
from argparse import Namespace

from cdi_hooks.ctl.output import Commands, add_command
from cdi_hooks.ctl.resctrl import host, metrics
from cdi_hooks.ctl.resctrl.status import Status, describe
from cdi_hooks.errors import HookError
from cdi_hooks.report import printable
from cdi_hooks.resctrl.allocation import allocate
from cdi_hooks.resctrl.changes import AddTasks, Change, explain
from cdi_hooks.resctrl.policy import Policy, parse_policy, read_text
from cdi_hooks.resctrl.store import replace_file

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def register(commands: Commands) -> None:
    summary = "repair schemata, place stray tasks, and sweep what dead containers left"
    parser = add_command(commands, "reconcile", summary, run)
    parser.add_argument("--once", action="store_true", help="make one pass; exit 1 on a problem")
    parser.add_argument(
        "--interval", metavar="SECONDS", type=host.seconds, default=1.0, help="default: 1"
    )
    parser.add_argument("--metrics-file", metavar="FILE", help="write a Prometheus text file")
    host.add_places(parser, "policy", "cgroups")


def run(arguments: Namespace) -> int:
    reconciler = Reconciler(arguments)
    if arguments.once:
        return 0 if reconciler.make_pass() else 1
    # Taken only between passes. Being blocked, they also reach a container's pid 1.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    while True:
        reconciler.make_pass()
        if signal.sigtimedwait(_STOP_SIGNALS, arguments.interval):
            return 0


class Reconciler:
    """A fault at the start is fatal. A later one is said once, and the passes go on."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._text = read_text(arguments.policy)
        self._policy = self._checked_policy(self._text)
        self._status: Status | None = None
        self._said: set[str] = set()
        self._counters = metrics.Counters()

    def _checked_policy(self, text: bytes | None) -> Policy:
        policy = parse_policy(self._arguments.policy, text)
        with host.open_groups(self._arguments, lock=False) as groups:
            for name in policy.classes:
                allocate(policy, name, groups.hardware)
        return policy

    def _reload(self) -> list[str]:
        """By content, since a ConfigMap changes by swapping a link further up the path."""
        try:
            text = read_text(self._arguments.policy)
            if text != self._text:
                self._policy, self._text = self._checked_policy(text), text
                print(f"reloaded {printable(self._policy.source)}", flush=True)
        except HookError as error:
            return [f"keeping the last good policy: {error}"]
        return []

    def make_pass(self) -> bool:
        problems: list[str] = []
        try:
            problems += self._reload()
            problems += self._repair()
        except HookError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(str(explain(f"use {error.filename or 'resctrl'}", error)))
        if self._arguments.metrics_file:
            problems += self._write_metrics(len(problems))
        for problem in dict.fromkeys(problems):
            if problem not in self._said:
                host.warn(problem)
        self._said = set(problems)
        return not problems

    def _repair(self) -> list[str]:
        self._status = None
        # An idle pass takes no lock, so it holds up no container's start.
        with host.open_groups(self._arguments, lock=False) as groups:
            survey = host.survey(self._arguments, self._policy, groups)
        problems = survey.problems
        if survey.jobs:
            with host.open_groups(self._arguments, lock=True) as groups:
                survey = host.survey(self._arguments, self._policy, groups)
                problems = survey.problems + [x for job in survey.jobs for x in self._do(job)]
        if self._arguments.metrics_file:
            self._status = describe(self._policy, groups, survey)
        return problems

    def _do(self, job: list[Change]) -> list[str]:
        for change in job:
            try:
                change.apply()
            except HookError as error:
                return [str(error)]
            if isinstance(change, AddTasks):
                self._counters.tasks_moved += len(change.moved) * ("/" not in change.group)
            self._counters.changes += 1
            print(printable(str(change)), flush=True)
        return []

    def _write_metrics(self, problems: int) -> list[str]:
        path = self._arguments.metrics_file
        try:
            replace_file(path, metrics.render(self._status, self._counters, problems).encode())
        except OSError as error:
            return [f"cannot write {path}: {error.strerror}; check --metrics-file"]
        return []
