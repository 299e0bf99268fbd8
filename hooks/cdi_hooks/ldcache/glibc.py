"""Plan a request for glibc's loader: the drop-in, the soname links and the cache."""

from __future__ import annotations

from cdi_hooks.errors import FormatError
from cdi_hooks.formats import ldcache, ldconf
from cdi_hooks.formats.ldcache import Entry
from cdi_hooks.ldcache import merge
from cdi_hooks.ldcache.conf import MAX_CONF_BYTES, Conf
from cdi_hooks.ldcache.layout import Layout
from cdi_hooks.ldcache.merge import Merge, Place
from cdi_hooks.ldcache.request import COMPAT, DRIVER, DROP_IN_FOLDER, ROLES, Request
from cdi_hooks.ldcache.scan import is_usable, scan_folder
from cdi_hooks.linux.root import Identity, Root
from cdi_hooks.plan import Caution, Note, Step, set_file

CACHE = "/etc/ld.so.cache"
MAX_CACHE_BYTES = 32 << 20

_HEADING = "# Written by cdi-hook at each container start."
# Moving such a folder forward would carry its unrelated libraries along.
_ALREADY_SEARCHED = "# searched already: "


class _DropIn:
    def __init__(self, root: Root, role: str) -> None:
        self.path = f"{DROP_IN_FOLDER}/{role}"
        self.data = root.read(self.path, MAX_CONF_BYTES)
        self.listed = ldconf.folders(self.data or b"")
        self.requested = ldconf.folders((self.data or b"").replace(_ALREADY_SEARCHED.encode(), b""))

    def update(self, requested: list[str], searched: list[str]) -> list[Step]:
        self.requested = requested
        self.listed = [path for path in requested if path not in searched]
        lines = [_ALREADY_SEARCHED * (path in searched) + path for path in requested]
        data = ldconf.serialize([_HEADING, *lines]) if requested else None
        reason = f"names {', '.join(requested)}" if requested else "no folder is asked for now"
        return set_file(self.path, self.data, data, reason, optional=bool(requested))


def plan_glibc(root: Root, layout: Layout, request: Request) -> list[Step]:
    drop_ins = {role: _DropIn(root, role) for role in ROLES}
    drop_in = drop_ins[request.role]
    if request.is_idle(drop_in.data):
        return []
    conf, earlier = Conf(root), drop_in.requested
    wanted = request.replacing(root, earlier)

    image_folders = {root.folder_identity(p) for p in conf.image_folders() + layout.system_folders}
    image_folders.discard(None)
    searched = [path for path in wanted if root.folder_identity(path) in image_folders]
    conf_steps = drop_in.update(wanted, searched if request.role == DRIVER else [])
    if wanted:
        conf_steps += conf.include(request.role)

    order = [
        path for item in conf.order for path in (drop_ins[item].listed if item in ROLES else [item])
    ]
    claims = dict.fromkeys(drop_ins[DRIVER].requested, merge.MOUNTED_ELSE_NEW)
    claims |= dict.fromkeys(drop_ins[DRIVER].listed, merge.MOUNTED_ELSE_ALL)
    claims |= dict.fromkeys(drop_ins[COMPAT].requested, merge.ALL)
    withdrawn = [path for path in earlier if path not in wanted and request.role == COMPAT]
    claims |= dict.fromkeys(withdrawn, merge.ALL)

    places = _find_places(root, order + layout.system_folders, layout, claims)
    dropped = {root.folder_identity(path) for path in withdrawn}
    cache_steps = _plan_cache(root, layout, places, dropped, compat_only=request.role == COMPAT)
    # The cache first: the drop-in is the record from which a killed run's work is redone.
    return [*conf.cautions, *cache_steps, *conf_steps]


def _find_places(
    root: Root, order: list[str], layout: Layout, claims: dict[str, str]
) -> dict[Identity, Place]:
    """Folders are told apart by inode, as /lib and /usr/lib are often one."""
    system = {root.folder_identity(path) for path in layout.system_folders}
    claim_of = {root.folder_identity(path): claim for path, claim in claims.items()}
    places: dict[Identity, Place] = {}
    for path in order:
        inode = root.folder_identity(path)
        if inode is None or inode in places:
            continue
        is_system, claim = inode in system, claim_of.get(inode, merge.NONE)
        places[inode] = Place(path, "", is_system, claim)
        for name in root.names_in(f"{path}/glibc-hwcaps"):
            variants = f"{path}/glibc-hwcaps/{name}"
            if name[0] != "." and ":" not in name and (inode := root.folder_identity(variants)):
                places.setdefault(inode, Place(variants, name, is_system, claim))
    return places


def _plan_cache(
    root: Root,
    layout: Layout,
    places: dict[Identity, Place],
    dropped: set[Identity | None],
    *,
    compat_only: bool,
) -> list[Step]:
    steps: list[Step] = []
    data, old = root.read(CACHE, MAX_CACHE_BYTES), None
    try:
        old = None if data is None else ldcache.parse(data)
    except FormatError as error:
        steps.append(Caution(f"{CACHE} is rebuilt, since {error}"))

    unnamed: list[Entry] = []
    for path, entries in _by_folder(old or []).items():
        inode = root.folder_identity(path)
        if inode in places:
            places[inode].cached += entries
        elif inode not in dropped:
            unnamed += [entry for entry in entries if is_usable(root.stat(entry.path))]

    for place in places.values():
        # The rest is update-ldcache's to find, whether it runs before or after.
        if compat_only and old is not None and place.claim != merge.ALL:
            continue
        is_requested = place.claim != merge.NONE
        place.scan = scan_folder(
            root, place.path, place.cached, is_hwcaps=bool(place.hwcaps), is_requested=is_requested
        )
        if is_requested:
            steps += [
                Note(f"pass over {place.path}/{n}: {why}") for n, why in place.scan.passed_over
            ]

    merged = Merge(old, list(places.values()), unnamed)
    kept = len(set(merged.entries).intersection(old or []))
    counts = f"{kept} kept, {len(merged.entries) - kept} added, {len(old or []) - kept} dropped"
    new_data = ldcache.serialize(merged.entries, layout.signed_chars)
    return steps + merged.steps + set_file(CACHE, data, new_data, f"entries: {counts}")


def _by_folder(entries: list[Entry]) -> dict[str, list[Entry]]:
    folders: dict[str, list[Entry]] = {}
    for entry in entries:
        folders.setdefault(entry.path.rpartition("/")[0], []).append(entry)
    return folders


def search_folders(root: Root) -> list[str]:
    """Where libraries other than compat's are looked for, in order."""
    driver = _DropIn(root, DRIVER).requested
    return driver + Conf(root).image_folders() + Layout(root).system_folders
