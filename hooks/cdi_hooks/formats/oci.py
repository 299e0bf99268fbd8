"""The parts of the OCI state and of config.json that the hooks use."""

from cdi_hooks.errors import FormatError
from cdi_hooks.formats.jsontext import parse_object


def _text(fields: dict[str, object], key: str) -> str:
    value = fields.get(key)
    if value is None:
        return ""
    if not isinstance(value, str):
        raise FormatError(f'its "{key}" is not a string')
    try:
        usable = b"\0" not in value.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        usable = False
    if not usable:
        raise FormatError(f'its "{key}" holds a character that no path can')
    return value


def _object(value: object, name: str) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise FormatError(f'its "{name}" is not an object')
    return value


class State:
    def __init__(self, data: bytes) -> None:
        fields = parse_object(data)
        if isinstance(fields.get("root"), dict):
            raise FormatError("it is a config.json")
        self.id = _text(fields, "id")
        self.bundle = _text(fields, "bundle")
        self.root = _text(fields, "root")  # crun's addition; may be relative to the bundle


class Mount:
    def __init__(self, fields: dict[str, object]) -> None:
        self.source = _text(fields, "source")
        self.destination = _text(fields, "destination")


class Config:
    def __init__(self, data: bytes) -> None:
        fields = parse_object(data)
        self.root = _text(_object(fields.get("root"), "root"), "path")
        mounts = fields.get("mounts") or []
        if not isinstance(mounts, list):
            raise FormatError('its "mounts" is not a list')
        self.mounts = [Mount(_object(mount, "mounts")) for mount in mounts]
