"""Flags in the syntax of nvidia-cdi-hook: one dash or two, `--flag value` or `--flag=value`."""

from __future__ import annotations

from cdi_hooks.errors import BadInput

TRUE_WORDS = ("1", "t", "true")
_FALSE_WORDS = ("0", "f", "false")


class Flag:
    """With no `placeholder` it is a switch. A list flag repeats, and splits at commas."""

    def __init__(
        self, name: str, placeholder: str, summary: str, *, short: str = "", is_list: bool = False
    ) -> None:
        self.name = name
        self.placeholder = placeholder
        self.summary = summary
        self.short = short
        self.is_list = is_list

    def help_line(self) -> str:
        usage = f"--{self.name} {self.placeholder}{'...' * self.is_list}"
        return f"  {usage:<35} {self.summary}"


class Options:
    def __init__(self, args: list[str], flags: list[Flag]) -> None:
        self._values: dict[str, list[str]] = {}
        self.stray_words: list[str] = []
        by_name = {name: flag for flag in flags for name in (flag.name, flag.short) if name}
        remaining = iter(args)
        for arg in remaining:
            if arg == "--":
                self.stray_words += remaining
            elif arg == "-" or not arg.startswith("-"):
                self.stray_words.append(arg)
            else:
                spelled, equals, value = arg.partition("=")
                flag = by_name.get(spelled[1:].removeprefix("-"))
                if flag is None:
                    raise BadInput(f"unknown flag '{spelled}'", "--help lists the flags")
                if equals:
                    self._store(flag, value)
                else:
                    self._store(flag, next(remaining, None) if flag.placeholder else "true")

    def _store(self, flag: Flag, value: str | None) -> None:
        if value is None:
            raise BadInput(f"--{flag.name} has no value", f"write --{flag.name} {flag.placeholder}")
        if not flag.placeholder and value.lower() not in TRUE_WORDS + _FALSE_WORDS:
            raise BadInput(f"--{flag.name} is a switch, not '{value}'", "write true or false")
        self._values.setdefault(flag.name, []).extend(value.split(",") if flag.is_list else [value])

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def text(self, name: str) -> str:
        """The last value given, or "" for none."""
        return self._values.get(name, [""])[-1]

    def is_on(self, name: str) -> bool:
        return self.text(name).lower() in TRUE_WORDS
