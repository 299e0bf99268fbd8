"""cdi-hook's command line: one hook, or `run` and a chain of them."""

from __future__ import annotations

from cdi_hooks import __version__
from cdi_hooks.errors import BadInput
from cdi_hooks.flags import Flag, Options, split_calls, split_off_name
from cdi_hooks.hook import Hook

# Name: (module, summary). A hook is imported only when it is called.
HOOKS = {
    "check-requirements": ("requirements.hook", "check NVIDIA_REQUIRE_* and a scheduler's needs"),
    "chmod": ("chmod", "set the mode of paths in the container"),
    "create-symlinks": ("symlinks.hook", "make symbolic links in the container"),
    "disable-device-node-modification": ("gpu.params", "keep libcuda from making device nodes"),
    "enable-cuda-compat": ("compat.hook", "pick the host's libcuda or the image's"),
    "noop": ("noop", "do nothing"),
    "resctrl": ("resctrl.hook", "put the container in its cache and bandwidth group"),
    "update-application-profile": ("gpu.profile", "let EGL see only the container's GPUs"),
    "update-ldcache": ("ldcache.hook", "make folders of libraries loadable"),
}

# In a chain these count for all of it, wherever they stand.
COMMON_FLAGS = [
    Flag("container-spec", "FILE", "read the OCI state from FILE instead of stdin"),
    Flag("bundle", "DIR", "act on this OCI bundle; no state is read"),
    Flag("root", "DIR", "act on this root folder; no state is read"),
    Flag("dry-run", "", "print the plan and change nothing"),
    Flag("debug", "", "say each step and its reason on stderr", short="d"),
    Flag("quiet", "", "say only errors"),
    Flag("log", "FILE", "log to FILE, or 'none', instead of journald or syslog"),
    Flag("help", "", "print this text", short="h"),
    Flag("version", "", "print the version", short="v"),
]


def hook_class(name: str) -> type[Hook]:
    kind: type[Hook] = __import__(f"cdi_hooks.{HOOKS[name][0]}", fromlist=["HOOK"]).HOOK
    return kind


class CommandLine:
    """Reading it touches nothing, so a mistake anywhere in a chain stops all of it."""

    def __init__(self, args: list[str], cwd: str, executed_name: str = "") -> None:
        self.calls: list[tuple[str, Options]] = []
        self.common = Options([], COMMON_FLAGS, cwd)
        self.warnings: list[str] = []
        self.text_to_print: list[str] = []

        if executed_name in HOOKS:
            args = _with_default_hook(args, executed_name)
        calls = split_calls(args, {flag.name for flag in COMMON_FLAGS if flag.placeholder})
        for name, flags in calls:
            if name in HOOKS:
                self._add_call(name, Options(flags, [*hook_class(name).flags, *COMMON_FLAGS], cwd))
            elif name or len(calls) == 1:
                self._add_unknown(name, flags)
            else:
                raise BadInput("a part of the chain names no hook", "write run HOOK --then HOOK")

    def _add_call(self, name: str, options: Options) -> None:
        self.calls.append((name, options))
        self.common.take(options, COMMON_FLAGS)
        self.warnings += [
            f"ignoring the argument '{word}'; give each value its own flag"
            for word in options.stray_words
        ]
        if options.is_on("help"):
            self.text_to_print = _hook_help(name)
        elif options.is_on("version"):
            self.text_to_print = [f"cdi-hook {__version__}"]

    def _add_unknown(self, name: str, flags: list[str]) -> None:
        """A spec may be newer than this program, so neither a name nor its flags are an error."""
        options = Options(flags, COMMON_FLAGS, self.common.cwd, ignore_unknown=True)
        self.common.take(options, COMMON_FLAGS)
        if name:
            self.warnings.append(f"unknown hook '{name}' does nothing; cdi-hook --help lists hooks")
        elif options.is_on("version"):
            self.text_to_print = [f"cdi-hook {__version__}"]
        else:
            self.text_to_print = _overview()
            if not options.is_on("help"):
                self.warnings.append("no hook was named, so nothing was done")


def _with_default_hook(args: list[str], default: str) -> list[str]:
    """A link that is named after a hook runs that hook, unless the arguments name one."""
    flags = (*hook_class(default).flags, *COMMON_FLAGS)
    word, rest = split_off_name(args, {flag.name for flag in flags if flag.placeholder})
    if word in HOOKS or word == "run":
        return args
    return [default, word, *rest] if word else [default, *rest]


def _hook_help(name: str) -> list[str]:
    lines = [flag.help_line() for flag in (*hook_class(name).flags, *COMMON_FLAGS)]
    return [f"usage: cdi-hook {name} [flags]", "", f"Purpose: {HOOKS[name][1]}.", "", *lines]


def _overview() -> list[str]:
    return [
        "usage: cdi-hook HOOK [flags]",
        "       cdi-hook run HOOK [flags] --then HOOK [flags] ...",
        "",
        "Hooks (each takes --help):",
        *(f"  {name:<35} {summary}" for name, (_, summary) in HOOKS.items()),
        "",
        "Flags of every hook:",
        *(flag.help_line() for flag in COMMON_FLAGS),
    ]
