"""NVIDIA's version numbers and brands, and the note in a compat libcuda."""

from cdi_hooks.errors import FormatError
from cdi_hooks.formats.jsontext import parse_object

NOTE_OWNER = b"NVIDIA Corporation"
_OLDEST_DRIVER_BRANCH = 100

# nvmlBrandType_t, by the names that NVIDIA_REQUIRE_* uses.
BRANDS = {
    1: "quadro",
    2: "tesla",
    3: "nvs",
    4: "grid",
    5: "geforce",
    6: "titan",
    7: "vapps",
    8: "vpc",
    9: "vcs",
    10: "vws",
    11: "cloudgaming",
    12: "quadrortx",
    13: "nvidiartx",
    14: "nvidia",
    15: "geforcertx",
    16: "titanrtx",
}
_BRAND_BY_WORDS = {"geforce": 5, "titan": 6, "quadro rtx": 12, "quadro": 1, "tesla": 2, "nvs": 3}

# The first driver branch of each CUDA level, for when the library cannot be asked.
_LEVELS = {
    410: "10.0",
    418: "10.1",
    440: "10.2",
    450: "11.0",
    455: "11.1",
    460: "11.2",
    465: "11.3",
    470: "11.4",
    495: "11.5",
    510: "11.6",
    515: "11.7",
    520: "11.8",
    525: "12.0",
    530: "12.1",
    535: "12.2",
    545: "12.3",
    550: "12.4",
    555: "12.5",
    560: "12.6",
    565: "12.7",
    570: "12.8",
    575: "12.9",
    580: "13.0",
    590: "13.1",
    595: "13.2",
}


class Version:
    """Dotted numbers. Prints as it was written, since 575.57.08 is never spelled 575.57.8."""

    def __init__(self, text: str) -> None:
        parts = text.split(".")
        if not (len(text) < 32 and text.isascii() and all(part.isdigit() for part in parts)):
            raise FormatError("is not a version")
        self.text = text
        self.branch = int(parts[0])
        self.numbers = [int(part) for part in parts]
        while self.numbers and self.numbers[-1] == 0:  # 12 is 12.0
            self.numbers.pop()

    def __gt__(self, other: "Version") -> bool:
        return self.numbers > other.numbers

    def __str__(self) -> str:
        return self.text


def cuda_level(driver_api_version: int) -> Version:
    """12090, from cuDriverGetVersion, is 12.9."""
    return Version(f"{driver_api_version // 1000}.{driver_api_version % 1000 // 10}")


def least_cuda_level(driver: Version) -> Version | None:
    reached = [branch for branch in _LEVELS if branch <= driver.branch]
    return Version(_LEVELS[reached[-1]]) if reached else None


def brand_of_model(model: str) -> int | None:
    """A guess from a name such as "NVIDIA GeForce RTX 4090", "RTX A6000" or "H100 PCIe"."""
    words = model.lower().replace("-", " ").removeprefix("nvidia ").split()
    for phrase, brand in _BRAND_BY_WORDS.items():
        if f" {phrase} " in f" {' '.join(words)} ":
            return brand
    if len(words) > 1 and words[0] in ("rtx", "gtx"):
        # Workstation cards are numbered in hundreds (RTX 6000 Ada); GeForce is not (RTX 4090).
        return (
            5 if words[1].isdigit() and not words[1].endswith("00") and "ada" not in words else 13
        )
    letters = words[0].rstrip("gsx").rstrip("0123456789") if words else ""
    is_data_centre = letters in ("a", "b", "gb", "gh", "h", "l", "p", "t", "v")
    return 14 if is_data_centre and letters != words[0] else None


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
