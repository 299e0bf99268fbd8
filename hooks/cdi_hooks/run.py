"""cdi-hook: find the container, carry out each hook's plan, and report what came of it."""

from __future__ import annotations

import os
import sys

from cdi_hooks.commandline import CommandLine, hook_class
from cdi_hooks.container import Container, read_state
from cdi_hooks.errors import BadInput, HookError
from cdi_hooks.flags import TRUE_WORDS, Options
from cdi_hooks.hook import Hook
from cdi_hooks.log import ERROR, INFO, WARNING, Log
from cdi_hooks.plan import Decision, Step, explain_os_error
from cdi_hooks.report import Reporter, printable


def launch(args: list[str], cwd: str, executed_name: str) -> None:
    """The launcher's entry. `cwd` is the working directory that it left."""
    status = Run().main(args, cwd, executed_name)
    os._exit(status)  # Skips the interpreter's clean-up; all output is flushed.


class Run:
    def __init__(self) -> None:
        self.reporter = Reporter()
        self.log = Log(None if os.isatty(0) else "")
        self.hook_name = ""

    def main(self, args: list[str], cwd: str, executed_name: str = "") -> int:
        try:
            self._run_all(CommandLine(args, cwd, executed_name))
        except HookError as error:
            self.reporter.error(str(error))
            self.log.record(self.hook_name, "failed", str(error), ERROR)
            return error.exit_status
        except KeyboardInterrupt:
            return 130
        return 0

    def _run_all(self, line: CommandLine) -> None:
        common = line.common
        self.reporter.verbose = _setting(common, "debug")
        self.reporter.quiet = _setting(common, "quiet")
        self.log = Log(_log_file(common))
        if line.text_to_print or not line.calls:
            self._warn(line.warnings)
            _print(line.text_to_print)
            return

        hooks: list[tuple[str, Hook]] = []
        for name, options in line.calls:
            self._turn_to(name)
            hook = hook_class(name)(options)
            if hooks and (both := hooks[-1][1].joined_with(hook)):
                hooks[-1] = (name, both)
            else:
                hooks.append((name, hook))

        container = _find_container(common) if any(h.needs_container for _, h in hooks) else None
        if container and container.state:
            self.log.container = container.state.id
        self._warn(line.warnings)
        for name, hook in hooks:
            self._turn_to(name)
            if container:
                self._run_one(hook, container, common.is_on("dry-run"))

    def _turn_to(self, name: str) -> None:
        self.hook_name = name
        self.reporter.source = f"cdi-hook {name}"

    def _warn(self, warnings: list[str]) -> None:
        for text in warnings:
            self.reporter.warn(text)
            self.log.record(self.hook_name, "ignored", text, WARNING)

    def _run_one(self, hook: Hook, container: Container, dry_run: bool) -> None:
        try:
            steps = _plan(hook, container, lock=not dry_run)
            if dry_run:
                _print([f"warning: {step}" if step.is_warning else str(step) for step in steps])
                _print([] if any(step.action for step in steps) else ["nothing to change"])
            else:
                self._apply(steps, container)
        except HookError as error:
            if isinstance(error, BadInput) or not hook.fails_open:
                raise
            self.reporter.warn(f"{error} (the container starts without this hook)")
            self.log.record(self.hook_name, "gave up", str(error), WARNING)

    def _apply(self, steps: list[Step], container: Container) -> None:
        decisions = [step for step in steps if isinstance(step, Decision)]
        warnings, changes = [], []
        for step in steps:
            (self.reporter.warn if step.is_warning else self.reporter.debug)(str(step))
            try:
                _carry_out(step, container)
            except HookError as error:
                if not step.is_optional:
                    raise
                self.reporter.warn(str(error))
                warnings.append(str(error))
                continue
            if step.action:
                changes.append(step.action)
            elif step.is_warning and step not in decisions:
                warnings.append(step.reason)

        for text in warnings:
            self.log.record(self.hook_name, "warning", text, WARNING)
        for decision in decisions:
            priority = WARNING if decision.is_warning else INFO
            self.log.record(
                decision.hook or self.hook_name, decision.result, str(decision), priority
            )
        if all(decision.hook not in ("", self.hook_name) for decision in decisions):
            result = "changed" if changes else "unchanged"
            self.log.record(self.hook_name, result, "; ".join(changes[:20]) or "all is right", INFO)


def _plan(hook: Hook, container: Container, *, lock: bool) -> list[Step]:
    try:
        if lock:
            hook.lock(container)
        return hook.plan(container)
    except OSError as error:
        raise explain_os_error(f"read {error.filename or 'the container'}", error) from None
    except HookError:
        raise
    except Exception as error:  # A hook that fails open must do so on a bug of ours too.
        raise HookError(f"internal error: {error!r}", "please report it") from None


def _carry_out(step: Step, container: Container) -> None:
    try:
        step.apply(container)
    except OSError as error:
        raise explain_os_error(step.action, error) from None


def _setting(options: Options, name: str) -> bool:
    if options.all(name):
        return options.is_on(name)
    variables = (os.environ.get(f"NVIDIA_{tool}_{name.upper()}") for tool in ("CTK", "CDI"))
    return next(filter(None, variables), "").lower() in TRUE_WORDS


def _log_file(options: Options) -> str | None:
    """Never from the environment, which may be the image's."""
    if options.is_on("dry-run") or options.text("log") == "none":
        return None
    if options.text("log"):
        return options.path("log")
    by_hand = options.all("root") or options.all("bundle") or os.isatty(0)
    return None if by_hand else ""


def _find_container(options: Options) -> Container:
    given = [name for name in ("root", "bundle") if options.all(name)]
    state_file = options.text("container-spec")
    if len(given) + bool(state_file) > 1:
        raise BadInput("--root, --bundle and --container-spec exclude each other", "give one")
    if not given:
        path = None if state_file in ("", "-") else options.path("container-spec")
        return Container.from_state(read_state(path), options.cwd)
    # An unset shell variable must not come to mean the working directory.
    if not (path := options.path(given[0])):
        raise BadInput(f"--{given[0]} is empty", "name a folder")
    return Container(root_path=path) if given == ["root"] else Container(bundle=path)


def _print(lines: list[str]) -> None:
    try:
        sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))
        sys.stdout.flush()
    except BrokenPipeError:
        pass  # As after `| head`.
