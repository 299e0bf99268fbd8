"""Follow the image's ld.so.conf through its includes, and plan our own place in it."""

from __future__ import annotations

import os

from cdi_hooks.errors import HookError
from cdi_hooks.formats import ldconf
from cdi_hooks.ldcache.request import COMPAT, CONF, DROP_IN_FOLDER, ROLES
from cdi_hooks.linux.root import Root
from cdi_hooks.linux.syscalls import name_matches
from cdi_hooks.plan import Caution, Step, WriteFile

MAX_CONF_BYTES = 1 << 20  # over all files
MAX_INCLUDE_DEPTH = 16
MAX_CONF_ITEMS = 10_000  # lines and paths visited, over all files

# Ours alone: including *.conf would also wake drop-ins that the image never read.
_OUR_INCLUDE = f"include {DROP_IN_FOLDER}/00-*cdi-hooks*.conf"


class Conf:
    """`order` lists the image's folders, and a role wherever its drop-in is or would be read."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._visited: set[str] = set()
        self._items = self._bytes = 0
        self.order: list[str] = []
        self.cautions: list[Step] = []
        self._walk(CONF, depth=0)

    def image_folders(self) -> list[str]:
        return [item for item in self.order if item not in ROLES]

    def include(self, role: str) -> list[Step]:
        """The step, if one is needed, after which ldconfig reads the drop-in; compat's first."""
        if role in (self.order[:1] if role == COMPAT else self.order):
            return []
        self.order[:0] = ROLES
        if self._root.is_mounted(CONF):
            return [Caution(f"{CONF} is a mount, so a later ldconfig may drop our folders")]
        old = self._root.read(CONF, MAX_CONF_BYTES) or b""
        new = ldconf.serialize([_OUR_INCLUDE]) + old
        return [WriteFile(CONF, new, "so that a later ldconfig reads our drop-ins", optional=True)]

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > MAX_CONF_ITEMS:
            cause = f"{CONF} leads to over {MAX_CONF_ITEMS} lines and files"
            raise HookError(cause, "narrow its includes in the image")

    def _walk(self, path: str, depth: int) -> None:
        if os.path.basename(path) in ROLES:
            self.order.append(os.path.basename(path))
            return
        # A file read twice adds nothing, which also ends an include loop.
        if os.path.normpath(path) in self._visited:
            return
        self._visited.add(os.path.normpath(path))
        if depth > MAX_INCLUDE_DEPTH:
            cause = f"{path} is included more than {MAX_INCLUDE_DEPTH} deep"
            raise HookError(cause, "flatten the includes in the image")

        data = self._root.read(path, MAX_CONF_BYTES) or b""
        self._bytes += len(data)
        if self._bytes > MAX_CONF_BYTES:
            cause = f"{CONF} and its includes are over {MAX_CONF_BYTES} bytes"
            raise HookError(cause, "narrow its includes in the image")
        items = ldconf.parse(data)
        self._count(len(items))
        for _, kind, value in items:
            if kind == ldconf.FOLDER:
                self.order.append(value)
            elif kind == ldconf.INCLUDE:
                for match in self._glob(os.path.join(os.path.dirname(path), value)):
                    self._walk(match, depth + 1)
        for line, _, why in [item for item in items if item[1] == ldconf.IGNORED][:1]:
            self.cautions.append(Caution(f"{path}:{line} is ignored, as by ldconfig: {why}"))

    def _glob(self, pattern: str) -> list[str]:
        paths = [""]
        for part in filter(None, pattern.split("/")):
            self._count(len(paths))
            if any(char in part for char in "*?[\\"):
                paths = [match for path in paths for match in self._matches(path, part)]
            else:
                paths = [f"{path}/{part}" for path in paths]
        return sorted(paths, key=os.fsencode)

    def _matches(self, folder: str, pattern: str) -> list[str]:
        names = set(self._root.names_in(folder))
        if os.path.normpath(folder) == DROP_IN_FOLDER:
            names.update(ROLES)
        self._count(len(names))
        return [f"{folder}/{name}" for name in names if name_matches(pattern, name)]
