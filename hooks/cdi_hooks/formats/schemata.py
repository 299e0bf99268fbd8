"""The text of a resctrl group's `schemata` file."""

from cdi_hooks.errors import FormatError

# By resource, then by cache id: a mask of ways, or a bandwidth.
Schemata = dict[str, dict[int, int]]

_MAX_DIGITS = 20


def is_cache(resource: str) -> bool:
    """A cache's values are masks, in hex. All others are decimal."""
    return resource.startswith(("L2", "L3"))


def _number(text: str, is_hex: bool) -> int:
    digits = text.strip().lower().removeprefix("0x" if is_hex else "")
    alphabet = "0123456789abcdef" if is_hex else "0123456789"
    if not 0 < len(digits) <= _MAX_DIGITS or digits.strip(alphabet):
        raise FormatError(f"'{text.strip()}' is not a {'hex' if is_hex else 'decimal'} number")
    return int(digits, 16 if is_hex else 10)


def parse(text: str) -> Schemata:
    """The kernel pads names and values, so two texts can be compared only once parsed."""
    schemata: Schemata = {}
    for line in filter(None, map(str.strip, text.split("\n"))):
        resource, _, entries = line.partition(":")
        if not resource.replace("_", "").isalnum() or not entries:
            raise FormatError(f"'{line}' is not RESOURCE:ID=VALUE")
        values = schemata.setdefault(resource, {})
        for entry in entries.removesuffix(";").split(";"):
            spelled_id, _, value = entry.partition("=")
            cache_id = _number(spelled_id, False)
            if cache_id in values:
                raise FormatError(f"{resource} has two values for the id {cache_id}")
            values[cache_id] = _number(value, is_cache(resource))
    return schemata


def lines(schemata: Schemata) -> list[str]:
    rendered = []
    for resource, values in schemata.items():
        base = "x" if is_cache(resource) else "d"
        entries = ";".join(f"{cache_id}={values[cache_id]:{base}}" for cache_id in sorted(values))
        rendered.append(f"{resource}:{entries}")
    return rendered


def render(schemata: Schemata) -> str:
    return "".join(f"{line}\n" for line in lines(schemata))


def differing(present: Schemata, wanted: Schemata) -> Schemata:
    """The lines of `wanted` that `present` does not hold already."""
    return {name: values for name, values in wanted.items() if present.get(name) != values}
