"""Which devices a container asks for, by the rules of NVIDIA's CDI modifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cdi_hooks.cdi import names
from cdi_hooks.cdi.config import Config
from cdi_hooks.errors import BadInput

DEFAULT_KIND = "nvidia.com/gpu"
DEFAULT_PREFIX = "cdi.k8s.io/"
VARIABLE = "NVIDIA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Request:
    devices: list[str] = field(default_factory=list)  # qualified, each once
    # Set for `none`: the driver of this kind, and no device.
    driver_of: str = ""
    ignored: str = ""  # why a request was not honoured


def qualified(devices: Sequence[str], source: str) -> Request:
    for name in devices:
        if not names.is_qualified(name):
            cause = f"{source} asks for '{name}', which is not a qualified name"
            raise BadInput(cause, "write VENDOR/CLASS=NAME, as 'cdi-hookctl spec list' does")
    return Request(list(dict.fromkeys(devices)))


def requested(
    config: Config, prefixes: Sequence[str], default_kind: str, *, accept_unprivileged: bool
) -> Request:
    devices = []
    for key, value in sorted(config.get("annotations", dict, str).items()):
        if key.startswith(tuple(prefixes)):
            devices += qualified(_words(value), f"the annotation {key}").devices
    if devices:
        return Request(list(dict.fromkeys(devices)))

    variables = dict(entry.partition("=")[::2] for entry in config.get("process.env", list, str))
    words = _words(variables.get(VARIABLE, ""))
    if not words or "void" in words:
        return Request()
    # Any image can set a variable; only the engine can grant the capability.
    bounding = config.get("process.capabilities.bounding", list, str)
    if not accept_unprivileged and "CAP_SYS_ADMIN" not in bounding:
        return Request(
            ignored=f"{VARIABLE} is ignored, as the container lacks CAP_SYS_ADMIN; "
            "ask by annotation, or give --accept-envvar-unprivileged"
        )
    words = [word for word in words if word in ("all", "none")][:1] or words
    if words == ["none"]:
        return Request(driver_of=default_kind)
    full_names = (w if names.is_qualified(w) else f"{default_kind}={w}" for w in words)
    return Request(list(dict.fromkeys(full_names)))


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]
