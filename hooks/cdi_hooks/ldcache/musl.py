"""Plan a request for musl's loader, which has a list of folders and no cache."""

from __future__ import annotations

from cdi_hooks.errors import BadInput, HookError
from cdi_hooks.formats import ldconf
from cdi_hooks.ldcache import merge
from cdi_hooks.ldcache.conf import MAX_CONF_BYTES
from cdi_hooks.ldcache.merge import Merge, Place
from cdi_hooks.ldcache.request import COMPAT, DRIVER, Request, is_runtime
from cdi_hooks.ldcache.scan import Scan, scan_folder
from cdi_hooks.linux.root import Root
from cdi_hooks.plan import Note, Step, set_file

# The path file has no comments, so the lines that are ours are recorded beside it.
_RECORD_SUFFIX = {COMPAT: ".cdi-hooks-compat", DRIVER: ".cdi-hooks-driver"}


def plan_musl(root: Root, machine: str, request: Request, *, with_links: bool) -> list[Step]:
    for folder in request.folders:
        if ":" in folder:
            cause = f"the folder '{folder}' holds ':', which musl takes for a separator"
            raise BadInput(cause, "mount the libraries under another name")
    path_file = f"/etc/ld-musl-{machine}.path"
    records = {r: root.read(path_file + end, MAX_CONF_BYTES) for r, end in _RECORD_SUFFIX.items()}
    if request.is_idle(records[request.role]):
        return []
    if root.is_mounted(path_file):
        raise HookError(f"{path_file} is a mount", "add the folders to that file on the host")

    old = root.read(path_file, MAX_CONF_BYTES)
    ours = {role: ldconf.parse_musl_path(data or b"") for role, data in records.items()}
    # A path file replaces musl's defaults; it does not add to them.
    search = list(ldconf.MUSL_DEFAULT_FOLDERS) if old is None else ldconf.parse_musl_path(old)
    for folder in ours[request.role]:
        if folder in search:
            search.remove(folder)

    steps: list[Step] = []
    added, first, last = [], [], []
    for folder in request.replacing(root, ours[request.role]):
        scan = scan_folder(root, folder, [], is_hwcaps=False, is_requested=True)
        if with_links:
            steps += _links(folder, scan, request.role)
        if request.role == DRIVER and folder in search:
            continue
        added.append(folder)
        if hidden := _unrelated_twin(root, scan, search):
            steps.append(Note(f"{folder} goes last, or it would hide {hidden}"))
            last.append(folder)
        else:
            first.append(folder)

    position = int(request.role == DRIVER and bool(search) and search[0] in ours[COMPAT])
    search[position:position] = first
    record = ldconf.serialize(added) if added else None
    reason = f"musl searches {':'.join(search + last)}"
    steps += set_file(path_file, old, ldconf.serialize(search + last), reason)
    record_path = path_file + _RECORD_SUFFIX[request.role]
    return steps + set_file(record_path, records[request.role], record, "the lines that are ours")


def _links(folder: str, scan: Scan, role: str) -> list[Step]:
    place = Place(folder, "", False, merge.ALL if role == COMPAT else merge.MOUNTED_ELSE_ALL)
    place.scan = scan
    return Merge([], [place], []).steps


def _unrelated_twin(root: Root, scan: Scan, search: list[str]) -> str | None:
    """A library on the search path that shares its name with one that is not the device's."""
    has_mounts = any(library.is_mounted for library in scan.libraries.values())
    for library in scan.libraries.values():
        if is_runtime(library.soname) or (has_mounts and not library.is_mounted):
            for folder in search:
                if root.stat(f"{folder}/{library.soname}"):
                    return f"{folder}/{library.soname}"
    return None
