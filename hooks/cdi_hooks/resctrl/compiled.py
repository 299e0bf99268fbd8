"""The policy in compiled form, since importing a YAML parser costs more than the whole hook."""

from __future__ import annotations

import marshal
import os
import sys

from cdi_hooks import __version__
from cdi_hooks.container import Container
from cdi_hooks.plan import Step
from cdi_hooks.resctrl.policy import DEFAULT_PATH, Policy, parse_policy, read_text
from cdi_hooks.resctrl.store import Store, short_hash

# Raise the number whenever a Policy's values change shape or meaning.
_MAKER = f"1 {__version__} {sys.hexversion:x}"


class KeepCompiled(Step):
    def __init__(self, store: Store, name: str, data: bytes) -> None:
        super().__init__(f"later starts read the compiled policy in {store.path}")
        self._store, self._name, self._data = store, name, data

    def apply(self, container: Container) -> None:
        try:
            self._store.write(self._name, self._data)
        except OSError:
            pass  # The next start is only slower.


def _read_trusted(path: str) -> bytes:
    """marshal is not safe on foreign data, so only we or root may have written the file."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        is_trusted = status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022
        return file.read() if is_trusted else b""


def load_compiled(path: str | None, store: Store) -> tuple[Policy, list[Step]]:
    """The policy, and the step that keeps it if it had to be parsed."""
    text = read_text(path)
    if text is None:
        return parse_policy(path, text), []
    source = path or DEFAULT_PATH
    name = f"policy-{short_hash(source)}.cache"
    # The whole text is the key: no time stamp or swapped link can make it stale.
    key = f"{_MAKER} {len(text)}\n".encode() + text
    try:
        kept = _read_trusted(f"{store.path}/{name}")
        if kept.startswith(key):
            return Policy(source, marshal.loads(kept[len(key) :])), []
    except (OSError, ValueError, EOFError, TypeError):
        pass
    policy = parse_policy(path, text)
    return policy, [KeepCompiled(store, name, key + marshal.dumps(policy.values))]
