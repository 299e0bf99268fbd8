"""A spec's device node, completed from the host as the CDI library completes it."""

import os
import stat
from typing import Any

from cdi_hooks.errors import FormatError

_TYPES = {stat.S_IFBLK: "b", stat.S_IFCHR: "c", stat.S_IFIFO: "p"}


def host_path(node: dict[str, Any]) -> str:
    return str(node.get("hostPath") or node["path"])


def observe(path: str) -> dict[str, Any]:
    """The host's node in OCI's terms. Engines do not follow a link here."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        raise FormatError(f"{path} does not exist") from None
    except OSError as error:
        raise FormatError(f"cannot reach {path}: {error.strerror}") from None
    if stat.S_IFMT(status.st_mode) not in _TYPES:
        what = "a link, not" if stat.S_ISLNK(status.st_mode) else "not"
        raise FormatError(f"{path} is {what} a device node")
    return {
        "type": _TYPES[stat.S_IFMT(status.st_mode)],
        "major": os.major(status.st_rdev),
        "minor": os.minor(status.st_rdev),
        "fileMode": stat.S_IMODE(status.st_mode),
    }


def is_self_contained(node: dict[str, Any]) -> bool:
    """Whether a runtime can make it without looking at the host."""
    return bool(node.get("type") and (node.get("major") or node["type"] == "p"))


def completed(node: dict[str, Any]) -> dict[str, Any]:
    try:
        host = observe(host_path(node))
    except FormatError:
        if not is_self_contained(node):
            raise
        host = {}
    kind = node.get("type") or host["type"]
    if not is_self_contained(node) and kind != host["type"]:
        raise FormatError(f"{host_path(node)} has the type {host['type']}, not {kind}")
    numbered = node if node.get("major") or kind == "p" else host
    device = {"path": node["path"], "type": kind}
    device |= {key: numbered.get(key, 0) for key in ("major", "minor")}
    return device | {k: v for k, v in (host | node).items() if k in ("fileMode", "uid", "gid")}
