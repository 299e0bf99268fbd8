"""Read the image's ld.so.conf with its includes, and find where our drop-ins rank in it."""

from __future__ import annotations

import os

from cdi_hooks.errors import HookError
from cdi_hooks.formats import ldconf
from cdi_hooks.ldcache.request import COMPAT, CONF, DROP_IN_FOLDER, ROLES, Role
from cdi_hooks.linux.root import Root
from cdi_hooks.linux.syscalls import name_matches
from cdi_hooks.plan import Caution, Step, WriteFile

# The limits on bytes and items are totals over all included files.
MAX_CONF_BYTES = 1 << 20
MAX_CONF_ITEMS = 10_000  # lines read and paths visited
MAX_INCLUDE_DEPTH = 16

# Matches only our files: including *.conf would also activate drop-ins that the image never read.
_OUR_INCLUDE = f"include {DROP_IN_FOLDER}/00-*cdi-hooks*.conf"
_ROLE_OF_DROP_IN = {role.drop_in_name: role for role in ROLES}


class Conf:
    """The image's ld.so.conf.

    `order` lists its directories as ldconfig ranks them. A Role stands in that list wherever
    ldconfig would read that role's drop-in, whether or not the file exists yet.
    """

    def __init__(self, root: Root) -> None:
        self._root = root
        self._visited: set[str] = set()
        self._items = self._bytes = 0
        self.order: list[str | Role] = []
        self.cautions: list[Step] = []
        self._read(CONF, depth=0)

    def image_folders(self) -> list[str]:
        return [item for item in self.order if not isinstance(item, Role)]

    def includes(self, role: Role) -> bool:
        """Whether ldconfig reads the role's drop-in. Compat's must be the first thing it reads."""
        return role in (self.order[:1] if role is COMPAT else self.order)

    def include(self, role: Role) -> list[Step]:
        """The step, if one is needed, that includes both drop-ins at the top of ld.so.conf."""
        if self.includes(role):
            return []
        if self._root.is_mounted(CONF):
            cause = f"{CONF} is a mount and is not changed"
            return [Caution(f"{cause}, so running ldconfig may drop the driver's libraries")]
        old = self._root.read(CONF, MAX_CONF_BYTES) or b""
        new = ldconf.serialize([_OUR_INCLUDE]) + old
        return [WriteFile(CONF, new, "so that a later ldconfig reads our drop-ins", optional=True)]

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > MAX_CONF_ITEMS:
            cause = f"{CONF} includes over {MAX_CONF_ITEMS} lines and files"
            raise HookError(cause, "make its include patterns match fewer files")

    def _read(self, path: str, depth: int) -> None:
        if role := _ROLE_OF_DROP_IN.get(os.path.basename(path)):
            self.order.append(role)
            return
        # Reading a file twice adds nothing, and skipping it also ends an include loop.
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
            raise HookError(cause, "make its include patterns match fewer files")
        items = ldconf.parse(data)
        self._count(len(items))
        ignored = []
        for line, kind, value in items:
            if kind == ldconf.FOLDER:
                self.order.append(value)
            elif kind == ldconf.INCLUDE:
                for match in self._glob(os.path.join(os.path.dirname(path), value)):
                    self._read(match, depth + 1)
            else:
                ignored.append(f"{path}:{line} is ignored, as ldconfig ignores it: {value}")
        if ignored:  # One warning for each file is enough to lead the reader to it.
            self.cautions.append(Caution(ignored[0]))

    def _glob(self, pattern: str) -> list[str]:
        paths = [""]
        for part in filter(None, pattern.split("/")):
            self._count(len(paths))
            if any(char in part for char in "*?[\\"):
                paths = [match for path in paths for match in self._matches(path, part)]
            else:
                paths = [f"{path}/{part}" for path in paths]
        return sorted(paths, key=os.fsencode)

    def _matches(self, directory: str, pattern: str) -> list[str]:
        names = set(self._root.names_in(directory))
        if os.path.normpath(directory) == DROP_IN_FOLDER:
            names.update(_ROLE_OF_DROP_IN)
        self._count(len(names))
        return [f"{directory}/{name}" for name in names if name_matches(pattern, name)]


def with_roles_expanded(order: list[str | Role], ours: dict[Role, list[str]]) -> list[str]:
    """`order`, with each role replaced by its directories."""
    paths = []
    for item in order:
        paths += ours[item] if isinstance(item, Role) else [item]
    return paths
