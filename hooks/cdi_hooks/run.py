"""cdi-hook: pick the hook, find the container, and turn failure into a line and an exit status."""

from __future__ import annotations

import os
import sys

from cdi_hooks import __version__
from cdi_hooks.container import Container, read_state
from cdi_hooks.errors import BadInput, HookError
from cdi_hooks.flags import TRUE_WORDS, Flag, Options
from cdi_hooks.hook import Hook
from cdi_hooks.plan import Step, explain_os_error
from cdi_hooks.report import Reporter, printable

# Name: (package, summary). A hook is imported only when it is called.
HOOKS = {
    "create-symlinks": ("symlinks", "make symbolic links in the container"),
    "enable-cuda-compat": ("compat", "pick the host's libcuda or the image's"),
    "update-ldcache": ("ldcache", "make folders of libraries loadable"),
}

COMMON_FLAGS = [
    Flag("container-spec", "FILE", "read the OCI state from FILE instead of stdin"),
    Flag("bundle", "DIR", "act on this OCI bundle; no state is read"),
    Flag("root", "DIR", "act on this root folder; no state is read"),
    Flag("dry-run", "", "print the plan and change nothing"),
    Flag("debug", "", "say each step and its reason on stderr", short="d"),
    Flag("quiet", "", "say only errors"),
    Flag("help", "", "print this text", short="h"),
    Flag("version", "", "print the version", short="v"),
]


def launch(args: list[str], cwd: str) -> None:
    """The launcher's entry. `cwd` is the working directory that it left."""
    status = main(args, cwd)
    os._exit(status)  # Skips the interpreter's clean-up; all output is unbuffered.


def main(args: list[str], cwd: str) -> int:
    reporter = Reporter()
    reporter.verbose = _set_in_environment("DEBUG")
    reporter.quiet = _set_in_environment("QUIET")
    try:
        _dispatch(args, cwd, reporter)
    except HookError as error:
        reporter.error(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


def _set_in_environment(setting: str) -> bool:
    value = os.environ.get(f"NVIDIA_CTK_{setting}") or os.environ.get(f"NVIDIA_CDI_{setting}", "")
    return value.lower() in TRUE_WORDS


def _split_off_name(args: list[str]) -> tuple[str, list[str]]:
    """The hook's name, and the flags on either side of it."""
    takes_value = {flag.name for flag in COMMON_FLAGS if flag.placeholder}
    before: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        if arg == "help":
            before.append("--help")
        elif arg.startswith("-"):
            before.append(arg)
            if arg.lstrip("-") in takes_value:
                before.append(next(remaining, ""))
        elif arg != "hook":
            return arg, [*before, *remaining]
    return "", before


def _dispatch(args: list[str], cwd: str, reporter: Reporter) -> None:
    name, args = _split_off_name(args)
    if name not in HOOKS:
        _answer_without_hook(name, args, reporter)
        return

    reporter.source = f"cdi-hook {name}"
    kind: type[Hook] = __import__(f"cdi_hooks.{HOOKS[name][0]}.hook", fromlist=["HOOK"]).HOOK
    options = Options(args, [*kind.flags, *COMMON_FLAGS])
    if options.is_on("help"):
        lines = [flag.help_line() for flag in (*kind.flags, *COMMON_FLAGS)]
        _print([f"usage: cdi-hook {name} [flags]", "", f"Purpose: {HOOKS[name][1]}.", "", *lines])
        return
    if options.is_on("version"):
        _print([f"cdi-hook {__version__}"])
        return
    if options.all("debug"):
        reporter.verbose = options.is_on("debug")
    if options.all("quiet"):
        reporter.quiet = options.is_on("quiet")

    hook = kind(options)
    container = _find_container(options, cwd)
    for word in options.stray_words:
        reporter.warn(f"ignoring the argument '{word}'; give each value its own flag")
    try:
        _run(hook, container, options.is_on("dry-run"), reporter)
    except HookError as error:
        if isinstance(error, BadInput) or not hook.fails_open:
            raise
        reporter.warn(f"{error} (the container starts without this hook)")


def _answer_without_hook(name: str, args: list[str], reporter: Reporter) -> None:
    """A spec may be newer than this program, so neither the name nor its flags are an error."""
    switches = {arg.lstrip("-") for arg in args if arg.startswith("-")}
    reporter.quiet |= "quiet" in switches
    if name:
        reporter.warn(f"unknown hook '{name}', so nothing was done; 'cdi-hook --help' lists hooks")
    elif switches & {"version", "v"}:
        _print([f"cdi-hook {__version__}"])
    else:
        if not switches & {"help", "h"}:
            reporter.warn("no hook was named, so nothing was done")
        _print(["usage: cdi-hook HOOK [flags]", "", "Hooks (each takes --help):"])
        _print([f"  {hook:<35} {summary}" for hook, (_, summary) in HOOKS.items()])
        _print(["", "Flags of every hook:", *(flag.help_line() for flag in COMMON_FLAGS)])


def _find_container(options: Options, cwd: str) -> Container:
    given = [name for name in ("root", "bundle") if options.all(name)]
    state_file = options.text("container-spec")
    if len(given) + bool(state_file) > 1:
        raise BadInput("--root, --bundle and --container-spec exclude each other", "give one")
    if not given:
        path = None if state_file in ("", "-") else os.path.join(cwd, state_file)
        return Container.from_state(read_state(path), cwd)
    # An unset shell variable must not come to mean the working directory.
    if not options.text(given[0]):
        raise BadInput(f"--{given[0]} is empty", "name a folder")
    path = os.path.join(cwd, options.text(given[0]))
    return Container(root_path=path) if given == ["root"] else Container(bundle=path)


def _run(hook: Hook, container: Container, dry_run: bool, reporter: Reporter) -> None:
    try:
        if not dry_run:
            hook.lock(container)
        steps = hook.plan(container)
    except OSError as error:
        raise explain_os_error(f"read {error.filename or 'the container'}", error) from None

    if dry_run:
        _print([f"warning: {step}" if step.is_warning else str(step) for step in steps])
        if not any(step.action for step in steps):
            _print(["nothing to change"])
        return
    for step in steps:
        _apply(step, container, reporter)


def _apply(step: Step, container: Container, reporter: Reporter) -> None:
    (reporter.warn if step.is_warning else reporter.debug)(str(step))
    try:
        step.apply(container)
    except OSError as error:
        failure = explain_os_error(step.action, error)
        if not step.is_optional:
            raise failure from None
        reporter.warn(str(failure))


def _print(lines: list[str]) -> None:
    try:
        sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))
        sys.stdout.flush()
    except BrokenPipeError:
        pass  # As after `| head`.
