"""NVIDIA's version numbers, and the note in a compat libcuda."""

from cdi_hooks.errors import FormatError
from cdi_hooks.formats.jsontext import parse_object

NOTE_OWNER = b"NVIDIA Corporation"
_OLDEST_DRIVER_BRANCH = 100


class Version:
    """Dotted numbers. Prints as it was written, since 575.57.08 is never spelled 575.57.8."""

    def __init__(self, text: str) -> None:
        parts = text.split(".")
        if not (len(text) < 32 and text.isascii() and all(part.isdigit() for part in parts)):
            raise FormatError("is not a version")
        self.text = text
        self.numbers = (*map(int, parts), *[0] * (3 - len(parts)))
        self.branch = self.numbers[0]

    def __gt__(self, other: "Version") -> bool:
        return self.numbers > other.numbers

    def __str__(self) -> str:
        return self.text


def cuda_level(driver_api_version: int) -> Version:
    """12090, from cuDriverGetVersion, is 12.9."""
    return Version(f"{driver_api_version // 1000}.{driver_api_version % 1000 // 10}")


def first_driver_version(text: str) -> Version | None:
    """The first word that is a dotted driver version. Tegra's and WSL's "1.1" is none."""
    for word in text.split():
        try:
            version = Version(word)
        except FormatError:
            continue
        if "." in word and version.branch >= _OLDEST_DRIVER_BRANCH:
            return version
    return None


def version_in_file_name(path: str) -> Version | None:
    return first_driver_version(path.rpartition("/")[2].partition(".so.")[2])


class CompatNote:
    """`branches` and `brands` are None where the note has no such list, as on Jetson."""

    def __init__(self, body: bytes) -> None:
        text = body.strip(b"\0")
        if text.endswith(b",}"):  # One Jetson release has this stray comma.
            text = text[:-2] + b"}"
        fields = {key.lower(): value for key, value in parse_object(text).items()}
        level = fields.get("cuda version")
        try:
            self.cuda = None if level is None else Version(str(level))
        except FormatError:
            raise FormatError("its CUDA version is not a version") from None
        self.branches = _numbers(fields, "driver")
        self.brands = _numbers(fields, "device")


def _numbers(fields: dict[str, object], key: str) -> list[int] | None:
    value = fields.get(key)
    if value is None or (isinstance(value, list) and all(type(item) is int for item in value)):
        return value
    raise FormatError(f'its "{key}" is not a list of numbers')
