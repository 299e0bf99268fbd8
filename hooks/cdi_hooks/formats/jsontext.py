"""JSON through the standard library's C scanner, since importing `json` pulls in `re`."""

from _json import make_scanner

from cdi_hooks.errors import FormatError


class _Settings:
    strict = True
    object_hook = None
    object_pairs_hook = None
    parse_float = float
    parse_int = int
    parse_constant = float


_scan = make_scanner(_Settings)  # type: ignore[arg-type]


def parse_object(data: bytes) -> dict[str, object]:
    text = data.decode("utf-8", "surrogateescape").removeprefix("\ufeff").strip()
    if not text:
        raise FormatError("it is empty")
    try:
        value, end = _scan(text, 0)
    except StopIteration as stop:
        raise _syntax_error(text, stop.value) from None
    except (ValueError, SystemError, RecursionError) as error:
        # SystemError: some Pythons cannot build a JSONDecodeError unless `json` is imported.
        raise _syntax_error(text, getattr(error, "pos", None)) from None
    if end < len(text):
        raise _syntax_error(text, end)
    if not isinstance(value, dict):
        raise FormatError("it is not a JSON object")
    return value


def _syntax_error(text: str, position: int | None) -> FormatError:
    if position is None:
        return FormatError("it is not UTF-8 JSON")
    line = text.count("\n", 0, position) + 1
    return FormatError(f"it is not UTF-8 JSON (line {line})")
