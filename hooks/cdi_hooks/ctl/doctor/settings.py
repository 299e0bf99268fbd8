"""Read an engine's configuration files."""

import json
import sys
from typing import Any, TypeAlias

from cdi_hooks.cdi.files import read_if_present
from cdi_hooks.errors import HookError

Table: TypeAlias = dict[str, Any]


def load(path: str) -> Table:
    """JSON by its name, else TOML. Empty if there is no such file."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib  # type: ignore[import-not-found, unused-ignore]

    try:
        text = (read_if_present(path) or b"").decode("utf-8-sig")
        values = json.loads(text.strip() or "{}") if path.endswith(".json") else tomllib.loads(text)
    except OSError as error:
        raise HookError(f"cannot read {path}: {error.strerror}", "run doctor as root") from None
    except UnicodeDecodeError:
        raise HookError(f"{path} is not UTF-8", "save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise HookError(f"cannot parse {path}: {error}", "mend it") from None
    if not isinstance(values, dict):
        raise HookError(f"{path} holds no table of settings", "mend it")
    return values


def lookup(path: str, table: Table, keys: tuple[str, ...], kind: type) -> Any:
    """None if it is not set. A list is one of strings."""
    value: Any = table
    for index, key in enumerate(keys):
        if (value := value.get(key)) is None:
            return None
        wanted = kind if index == len(keys) - 1 else dict
        has_odd_item = isinstance(value, list) and not all(isinstance(x, str) for x in value)
        if not isinstance(value, wanted) or has_odd_item:
            name = {bool: "true or false", int: "a number", dict: "a table"}.get(wanted)
            cause = f"{path}: {'.'.join(keys[: index + 1])} has the wrong type"
            raise HookError(cause, f"make it {name or 'a list of strings'}")
    return value
