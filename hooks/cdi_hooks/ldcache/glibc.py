"""Plan requests for glibc's loader: the drop-ins, the soname links and the cache."""

from __future__ import annotations

from cdi_hooks.errors import FormatError
from cdi_hooks.formats import ldcache
from cdi_hooks.formats.ldcache import Entry
from cdi_hooks.ldcache import merge
from cdi_hooks.ldcache.conf import Conf
from cdi_hooks.ldcache.dropin import DropIn
from cdi_hooks.ldcache.layout import Layout
from cdi_hooks.ldcache.merge import Merge, Place
from cdi_hooks.ldcache.request import COMPAT, DRIVER, ROLES, Request
from cdi_hooks.ldcache.scan import Scan, is_usable, scan_folder
from cdi_hooks.linux.root import Identity, Root
from cdi_hooks.plan import Caution, Note, Step, WriteFile

CACHE = "/etc/ld.so.cache"
MAX_CACHE_BYTES = 32 << 20


class Glibc:
    def __init__(self, root: Root, layout: Layout) -> None:
        self._root = root
        self.layout = layout
        self.drop_ins = {role: DropIn(root, role) for role in ROLES}
        self._conf = Conf(root)
        self._cautions = self._conf.cautions
        data = root.read(CACHE, MAX_CACHE_BYTES)
        self._old: list[Entry] | None = None
        try:
            self._old = None if data is None else ldcache.parse(data)
        except FormatError as error:
            self._cautions.append(Caution(f"{CACHE} is rebuilt, since {error}"))
        self._inodes: dict[str, Identity | None] = {}
        self._scans: dict[tuple[Identity, str], Scan] = {}
        self._in_play: set[str] | None = None
        self._cached_by_inode: dict[Identity | None, list[Entry]] | None = None

    def image_folders(self) -> list[str]:
        return self._conf.image_folders() + self.layout.system_folders

    def cached_folders(self, name: str) -> list[str]:
        return [entry.path.rpartition("/")[0] for entry in self._old or [] if entry.name == name]

    def search_after_update(self, compat: list[str] | None, driver_folder: str) -> list[str]:
        is_new = driver_folder and not self._is_searched(driver_folder)
        ours = {
            COMPAT: [],
            DRIVER: [driver_folder] if is_new else self.drop_ins[DRIVER].listed,
        }
        order = self._conf.order if DRIVER in self._conf.order else [DRIVER, *self._conf.order]
        rejected = self.drop_ins[COMPAT].rejected if compat is None else []
        return [
            *(self.drop_ins[COMPAT].listed if compat is None else compat),
            *(path for item in order for path in ours.get(item, [item]) if path not in rejected),
            *self.layout.system_folders,
        ]

    def scan_ahead(self, request: Request) -> None:
        claims = {
            path: merge.MOUNTED_ELSE_NEW if self._is_searched(path) else merge.MOUNTED_ELSE_ALL
            for path in request.folders
        }
        for inode, place in self._places(self.image_folders() + request.folders, claims).items():
            self._scan(inode, place)

    def plan(self, requests: list[Request]) -> list[Step]:
        requests = [r for r in requests if not r.is_idle(self.drop_ins[r.role].data)]
        if not requests:
            return []
        compat = self.drop_ins[COMPAT]
        earlier = compat.requested + compat.rejected
        conf_steps = [step for request in requests for step in self._record(request)]
        rejected = compat.rejected + [path for request in requests for path in request.rejected]

        driver = self.drop_ins[DRIVER]
        claims = dict.fromkeys(driver.requested, merge.MOUNTED_ELSE_NEW)
        claims |= dict.fromkeys(driver.listed, merge.MOUNTED_ELSE_ALL)
        claims |= dict.fromkeys(earlier + compat.requested, merge.ALL)
        order = [
            path
            for item in self._conf.order + self.layout.system_folders
            for path in (self.drop_ins[item].listed if item in ROLES else [item])
        ]
        barred = {self._inode(path) for path in rejected}
        places = self._places([path for path in order if self._inode(path) not in barred], claims)
        dropped = barred | {self._inode(path) for path in earlier}
        compat_only = all(request.role == COMPAT for request in requests)
        # The cache first: the drop-ins are the record from which a killed run's work is redone.
        return [*self._cautions, *self._plan_cache(places, dropped, compat_only), *conf_steps]

    def _inode(self, path: str) -> Identity | None:
        """Folders are told apart by inode, as /lib and /usr/lib are often one."""
        if path not in self._inodes:
            self._inodes[path] = self._root.folder_identity(path)
        return self._inodes[path]

    def _is_searched(self, path: str) -> bool:
        inode = self._inode(path)
        return inode is not None and inode in map(self._inode, self.image_folders())

    def _record(self, request: Request) -> list[Step]:
        drop_in = self.drop_ins[request.role]
        wanted = request.replacing(self._root, drop_in.requested)
        searched = [path for path in wanted if request.role == DRIVER and self._is_searched(path)]
        rejected = [path for path in request.rejected if self._is_searched(path)]
        steps = drop_in.update(wanted, searched, rejected, request.release)
        return steps + self._conf.include(request.role) if wanted else steps

    def _places(self, order: list[str], claims: dict[str, str]) -> dict[Identity, Place]:
        system = set(map(self._inode, self.layout.system_folders))
        claim_of = {self._inode(path): claim for path, claim in claims.items()}
        places: dict[Identity, Place] = {}
        for path in order:
            inode = self._inode(path)
            if inode is None or inode in places:
                continue
            is_system, claim = inode in system, claim_of.get(inode, merge.NONE)
            places[inode] = Place(path, "", is_system, claim)
            for name in self._root.names_in(f"{path}/glibc-hwcaps"):
                variants = f"{path}/glibc-hwcaps/{name}"
                if name[0] != "." and ":" not in name and (inode := self._inode(variants)):
                    places.setdefault(inode, Place(variants, name, is_system, claim))
        for inode, place in places.items():
            place.cached = self._cached().get(inode, [])
            if place.claim == merge.ALL:
                place.release = self.drop_ins[COMPAT].release
        return places

    def _cached(self) -> dict[Identity | None, list[Entry]]:
        if self._cached_by_inode is None:
            by_path: dict[str, list[Entry]] = {}
            for entry in self._old or []:
                by_path.setdefault(entry.path.rpartition("/")[0], []).append(entry)
            self._cached_by_inode = {}
            for path, entries in by_path.items():
                self._cached_by_inode.setdefault(self._inode(path), []).extend(entries)
        return self._cached_by_inode

    def _names_in_play(self) -> set[str]:
        """At first, those that the cache has twice."""
        if self._in_play is None:
            names = [entry.name for entry in self._old or []]
            self._in_play = {a for a, b in zip(names, names[1:], strict=False) if a == b}  # noqa: RUF007
        return self._in_play

    def _scan(self, inode: Identity, place: Place) -> Scan:
        in_play, scan = self._names_in_play(), self._scans.get((inode, place.claim))
        if scan is None or not in_play.isdisjoint([entry.name for entry in scan.settled]):
            scan = self._scans[inode, place.claim] = scan_folder(
                self._root,
                place.path,
                place.cached,
                is_hwcaps=bool(place.hwcaps),
                is_requested=place.claim != merge.NONE,
                in_play=in_play if place.claim in (merge.NONE, merge.MOUNTED_ELSE_NEW) else None,
            )
        return scan

    def _plan_cache(
        self, places: dict[Identity, Place], dropped: set[Identity | None], compat_only: bool
    ) -> list[Step]:
        steps: list[Step] = []
        # With compat alone, the rest is update-ldcache's to find, whether before or after.
        scanned = {
            inode: place
            for inode, place in places.items()
            if not compat_only or self._old is None or place.claim == merge.ALL
        }
        scans = [self._scan(inode, place) for inode, place in scanned.items()]
        # A new library unsettles the entries of its name, wherever they are.
        self._names_in_play().update(x.soname for scan in scans for x in scan.libraries.values())
        for inode, place in scanned.items():
            place.scan = self._scan(inode, place)
            for name, why in place.scan.passed_over if place.claim != merge.NONE else []:
                steps.append(Note(f"pass over {place.path}/{name}: {why}"))
        unnamed = [
            entry
            for inode, entries in self._cached().items()
            if inode not in places and inode not in dropped
            for entry in entries
            if is_usable(self._root.stat(entry.path))
        ]

        merged, old = Merge(self._old, list(places.values()), unnamed), self._old or []
        entries = ldcache.in_order(merged.untouched, merged.entries, self.layout.signed_chars)
        if entries == self._old:
            return steps + merged.steps
        kept = len(merged.untouched) + len(set(merged.entries).intersection(old))
        counts = f"entries: {kept} kept, {len(entries) - kept} added, {len(old) - kept} dropped"
        return [*steps, *merged.steps, WriteFile(CACHE, ldcache.serialize(entries), counts)]
