"""Unquoted YAML words as the engines' CDI library reads them, which is not as PyYAML does."""

import ctypes
import re

_TRUE, _FALSE = ("y", "yes", "true", "on"), ("n", "no", "false", "off")
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in ((_TRUE, True), (_FALSE, False), (("", "~", "null"), None))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_INTEGER = re.compile(
    r"[-+]?(0|[1-9][0-9]{0,19}|0x[0-9a-f]{1,16}|0o[0-7]{1,22}|0b[01]{1,64})", re.I
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def plain_value(word: str) -> str | bool | int | float | None:
    if word in _WORDS:
        return _WORDS[word]
    digits = word if word.startswith("_") else word.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and abs(float(digits)) != float("inf"):
        return float(digits)
    return word


def as_text(value: str | bool | int | float) -> str:
    """What a text field holds when it was given `value`: 010 comes out as 8, and 1.10 as 1.1."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return str(value)
    single = _single_precision(value)
    if abs(single) == float("inf"):
        return "+Inf" if single > 0 else "-Inf"
    spellings = (f"{single:.{decimals}e}" for decimals in range(9))
    shortest = next(text for text in spellings if _single_precision(float(text)) == single)
    if -4 <= int(shortest.partition("e")[2]) < 6:
        return repr(float(shortest)).removesuffix(".0")
    return shortest


def _single_precision(value: float) -> float:
    return ctypes.c_float(value).value
