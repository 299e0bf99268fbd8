"""Man pages and shell completions, made from the commands' own parser and flag tables."""

import re
from argparse import Action, ArgumentParser, _SubParsersAction
from collections.abc import Iterable, Iterator
from pathlib import Path

import shtab
from argparse_manpage.manpage import Manpage

from cdi_hooks import __version__
from cdi_hooks.commandline import COMMON_FLAGS, HOOKS, hook_class
from cdi_hooks.ctl.main import build_parser
from cdi_hooks.flags import Flag

COMMANDS = {
    "cdi-hook": "get a container ready for its hardware",
    "cdi-hookctl": "inspect and manage what cdi-hook does",
}
_PROSE = Path(__file__).parent / "man"
_PATH_KINDS = {
    **dict.fromkeys(("FILE", "PATH", "NODE"), shtab.FILE),
    **dict.fromkeys(("DIR", "ROOT", "BUNDLE"), shtab.DIRECTORY),
}


def man_page(command: str) -> str:
    page = Manpage(_parser(command, repeat_flags=False))
    page.description = COMMANDS[command]
    page.source, page.manual = f"cdi-hooks {__version__}", "User Commands"
    page.parse_include(_PROSE / f"{command}.inc")
    return str(page)


def completion(command: str, shell: str) -> str:
    parser = _parser(command, repeat_flags=True)
    for action in _all_actions(parser):
        if kind := _PATH_KINDS.get(str(action.metavar).partition("|")[0]):
            vars(action)["complete"] = kind
    return str(shtab.complete(parser, shell))


def _parser(command: str, *, repeat_flags: bool) -> ArgumentParser:
    return build_parser() if command == "cdi-hookctl" else _hook_parser(repeat_flags)


def _hook_parser(repeat_flags: bool) -> ArgumentParser:
    """A page names each flag once; a shell must be told of it wherever it may stand."""
    parser = ArgumentParser(prog="cdi-hook", add_help=False)
    _add_flags(parser, COMMON_FLAGS)
    hooks = parser.add_subparsers(metavar="HOOK", required=True)
    for name, (_, summary) in HOOKS.items():
        hook = hooks.add_parser(name, help=summary, description=summary, add_help=False)
        _add_flags(hook, [*hook_class(name).flags, *(COMMON_FLAGS if repeat_flags else ())])

    summary = "run several hooks in one process, each with its own flags"
    chain = hooks.add_parser("run", help=summary, description=summary, add_help=False)
    chain.add_argument("hook", metavar="HOOK", choices=list(HOOKS), help="the first hook")
    chain.add_argument("--then", metavar="HOOK", choices=list(HOOKS), help="the next; repeats")
    if repeat_flags:
        by_name = {flag.name: flag for name in HOOKS for flag in hook_class(name).flags}
        _add_flags(chain, [*by_name.values(), *COMMON_FLAGS])
    return parser


def _add_flags(parser: ArgumentParser, flags: Iterable[Flag]) -> None:
    for flag in flags:
        names = [f"-{flag.short}"] * bool(flag.short) + [f"--{flag.name}"]
        summary = flag.summary.replace("%", "%%") + "; repeats" * flag.is_list
        if not flag.placeholder:
            parser.add_argument(*names, action="store_true", help=summary)
            continue
        is_literal = re.fullmatch(r"[a-z|]+", flag.placeholder)
        parser.add_argument(
            *names,
            action="append" if flag.is_list else "store",
            metavar=flag.placeholder,
            choices=flag.placeholder.split("|") if is_literal else None,
            help=summary,
        )


def _all_actions(parser: ArgumentParser) -> Iterator[Action]:
    for action in parser._actions:
        yield action
        if isinstance(action, _SubParsersAction):
            for subparser in action.choices.values():
                yield from _all_actions(subparser)
