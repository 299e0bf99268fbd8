"""The policy: which classes there are, and what each may use."""

from __future__ import annotations

from cdi_hooks.errors import BadInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFAULT_PATH = "/etc/cdi-hooks/resctrl.yaml"
MAX_BYTES = 256 << 10
# Not a class: an annotation with this value keeps the container where it is.
SYSTEM = "SYSTEM"

RANGE, MASK, PERCENT, MBPS = "range", "mask", "percent", "MBps"
# Koordinator's figure for one Milan CCD: 25 GB/s, less a fifth.
AMD_REFERENCE_MBPS = 20_000


class Rule:
    """One value of a class, and where it applies. Of two that apply, the narrower wins."""

    def __init__(
        self, resource: str, part: str, ids: list[int], amounts: dict[str, list[int]], line: int
    ) -> None:
        self.resource = resource  # L2, L3 or MB
        self.part = part  # CODE, DATA, or "" for both
        self.ids = ids  # Empty for all.
        self.amounts = amounts  # By kind. Only bandwidth may have two, for the mount to pick from.
        self.line = line


class Policy:
    """Built from plain values, so that they can be kept in compiled form."""

    def __init__(self, source: str, values: dict[str, Any]) -> None:
        self.source = source
        self.values = values
        self.prefix: str = values.get("prefix", "")
        self.default: str = values.get("default", "")
        self.monitor: bool = values.get("monitor", False)
        self.annotation_classes: list[str] | None = values.get("annotation_classes")
        self.amd_reference: int = values.get("amd_reference", AMD_REFERENCE_MBPS)
        self.classes: dict[str, list[Rule]] = {
            name: [Rule(*rule) for rule in rules] for name, rules in values["classes"].items()
        }

    def group(self, class_name: str) -> str:
        return self.prefix + class_name


def built_in_policy() -> Policy:
    best_effort = [("L3", "", [], {RANGE: [0, 30]}, 0)]  # type: ignore[var-annotated]
    return Policy("the built-in policy", {"classes": {"LSR": [], "LS": [], "BE": best_effort}})


def read_text(path: str | None) -> bytes | None:
    """None if no path is given and the default file is absent."""
    try:
        with open(path or DEFAULT_PATH, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        if not path and isinstance(error, FileNotFoundError):
            return None
        cause = f"cannot read the policy {path or DEFAULT_PATH}: {error.strerror}"
        raise BadInput(cause, "name a readable file with --policy") from None


def parse_policy(path: str | None, text: bytes | None) -> Policy:
    if text is None:
        return built_in_policy()
    from cdi_hooks.resctrl.policy_yaml import compile_policy  # Imports PyYAML, which is slow.

    return Policy(path or DEFAULT_PATH, compile_policy(path or DEFAULT_PATH, text))


def load_policy(path: str | None) -> Policy:
    """With no path: the default file, or the built-in policy if that is absent."""
    return parse_policy(path, read_text(path))
