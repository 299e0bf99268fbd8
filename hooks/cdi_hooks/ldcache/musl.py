"""Plan a request for musl's loader, which has a list of folders and no cache."""

from __future__ import annotations

from cdi_hooks.errors import BadInput, HookError
from cdi_hooks.formats import ldconf
from cdi_hooks.ldcache import merge
from cdi_hooks.ldcache.conf import MAX_CONF_BYTES
from cdi_hooks.ldcache.merge import Merge, Place
from cdi_hooks.ldcache.request import COMPAT, DRIVER, Request, bounded, is_runtime
from cdi_hooks.ldcache.scan import Scan, scan_folder
from cdi_hooks.linux.root import Root
from cdi_hooks.plan import Note, Step, set_file

# The path file has no comments, so the lines that are ours are recorded beside it.
_RECORD_SUFFIX = {COMPAT: ".cdi-hooks-compat", DRIVER: ".cdi-hooks-driver"}


class Musl:
    def __init__(self, root: Root, machine: str) -> None:
        self._root = root
        self._path = f"/etc/ld-musl-{machine}.path"
        self._data = root.read(self._path, MAX_CONF_BYTES)
        self._records = {
            role: root.read(self._path + suffix, MAX_CONF_BYTES)
            for role, suffix in _RECORD_SUFFIX.items()
        }
        self.ours = {r: ldconf.parse_musl_path(data or b"") for r, data in self._records.items()}
        # A path file replaces musl's defaults; it does not add to them.
        self.search = list(ldconf.MUSL_DEFAULT_FOLDERS)
        if self._data is not None:
            self.search = ldconf.parse_musl_path(self._data)
        for folders in (self.search, *self.ours.values()):
            bounded(folders, self._path)

    def image_folders(self) -> list[str]:
        return _without(self.search, self.ours[COMPAT] + self.ours[DRIVER])

    def plan(self, requests: list[Request], *, with_links: bool) -> list[Step]:
        requests = [r for r in requests if not r.is_idle(self._records[r.role])]
        if not requests:
            return []
        if self._root.is_mounted(self._path):
            raise HookError(f"{self._path} is a mount", "add the folders to that file on the host")
        earlier = dict(self.ours)
        steps = [step for request in requests for step in self._add(request, with_links)]
        # A line is on record before it is added and until it is gone, in case we are killed.
        steps += self._record({r: list(dict.fromkeys(earlier[r] + self.ours[r])) for r in earlier})
        data = ldconf.serialize(self.search)
        steps += set_file(self._path, self._data, data, f"musl searches {':'.join(self.search)}")
        return steps + self._record(self.ours)

    def _record(self, ours: dict[str, list[str]]) -> list[Step]:
        steps = []
        for role, suffix in _RECORD_SUFFIX.items():
            old, self._records[role] = self._records[role], ldconf.serialize(ours[role]) or None
            steps += set_file(self._path + suffix, old, self._records[role], "our lines in it")
        return steps

    def _add(self, request: Request, with_links: bool) -> list[Step]:
        role, steps = request.role, list[Step]()
        search = _without(self.search, self.ours[role])
        added, first, last = [], [], []
        for folder in request.replacing(self._root, self.ours[role]):
            if ":" in folder:
                cause = f"the folder '{folder}' holds ':', which musl takes for a separator"
                raise BadInput(cause, "mount the libraries under another name")
            scan = scan_folder(self._root, folder, [], is_hwcaps=False, is_requested=True)
            if with_links:
                steps += _links(folder, scan, request)
            if role == DRIVER and folder in search:
                continue
            added.append(folder)
            if hidden := _unrelated_twin(self._root, scan, search):
                steps.append(Note(f"{folder} goes last, or it would hide {hidden}"))
                last.append(folder)
            else:
                first.append(folder)

        position = int(role == DRIVER and bool(search) and search[0] in self.ours[COMPAT])
        self.search = search[:position] + first + search[position:] + last
        self.ours[role] = added
        return steps


def _without(folders: list[str], ours: list[str]) -> list[str]:
    """One occurrence each: the image may list the same folder further on."""
    remaining = list(folders)
    for folder in ours:
        if folder in remaining:
            remaining.remove(folder)
    return remaining


def _links(folder: str, scan: Scan, request: Request) -> list[Step]:
    place = Place(
        folder, "", False, merge.ALL if request.role == COMPAT else merge.MOUNTED_ELSE_ALL
    )
    place.scan, place.release = scan, request.release
    return Merge([], [place], []).steps


def _unrelated_twin(root: Root, scan: Scan, search: list[str]) -> str | None:
    """A library on the search path that shares its name with one that is not the device's."""
    for library in scan.libraries.values():
        if is_runtime(library.soname) or (scan.has_mounts and not library.is_mounted):
            for folder in search:
                if root.stat(f"{folder}/{library.soname}"):
                    return f"{folder}/{library.soname}"
    return None
