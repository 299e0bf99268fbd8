"""Decide the soname links and the cache's entries. No I/O.

ldconfig's rules apply, with one exception: a name that already loads keeps its file, unless
the device brings a library of that name.
"""

from __future__ import annotations

from cdi_hooks.formats.ldcache import ABI_MASK, Entry, sort_key
from cdi_hooks.ldcache.request import is_runtime
from cdi_hooks.ldcache.scan import Library, Scan
from cdi_hooks.plan import MakeLink, Note, RemoveLeftover, Step

# Which libraries of a folder are the device's.
NONE = "none"
ALL = "all"
MOUNTED_ELSE_ALL = "mounted, else all"
MOUNTED_ELSE_NEW = "mounted, else new"


class Place:
    """A folder that ldconfig would search. `scan` is None if its entries are taken on trust."""

    def __init__(self, path: str, hwcaps: str, is_system: bool, claim: str) -> None:
        self.path = path
        self.hwcaps = hwcaps
        self.is_system = is_system
        self.claim = claim
        self.release = ""
        self.cached: list[Entry] = []
        self.scan: Scan | None = None


class _Candidate:
    __slots__ = ("entry", "rank", "is_devices", "loads_uncached")

    def __init__(self, entry: Entry, rank: int) -> None:
        self.entry = entry
        self.rank = rank
        self.is_devices = False
        self.loads_uncached = False  # The loader finds it in a system folder, with no cache.

    def ldconfig_order(self) -> tuple[object, ...]:
        entry = self.entry
        legacy_hwcap = 0 if entry.hwcaps_name else entry.hwcap
        return (
            -entry.flags,
            not entry.hwcaps_name,
            entry.hwcaps_name,
            -legacy_hwcap.bit_count(),
            -legacy_hwcap,
            self.rank,
        )


def _is_short_name(name: str, soname: str) -> bool:
    return name.endswith(".so") and soname.startswith(name)


def _cache_name(library: Library) -> str:
    """A link such as libfoo.so gets an entry of its own; all else goes by its soname."""
    if library.is_link and _is_short_name(library.name, library.soname):
        return library.name
    return library.soname


def _standing(library: Library, place: Place) -> tuple[bool, bool]:
    """A mounted file, or one of compat's chosen release, beats even a higher version."""
    is_chosen = bool(place.release) and library.name.endswith(f".so.{place.release}")
    return library.is_mounted, is_chosen


def _preference(library: Library, place: Place) -> tuple[object, ...]:
    is_alias = library.is_link and library.name == _cache_name(library)
    return _standing(library, place), not is_alias, sort_key(library.name)


class Merge:
    """`places` are in order of precedence; `unnamed` are cached entries from anywhere else.

    The result is `untouched`, in the old cache's order, and `entries`, whose order was decided.
    """

    def __init__(self, old: list[Entry] | None, places: list[Place], unnamed: list[Entry]) -> None:
        self._has_cache = old is not None
        self._rivals: dict[tuple[str, int], list[_Candidate]] = {}
        self.steps: list[Step] = []

        for rank, place in enumerate(places):
            if place.scan:
                self._add_scanned(place, place.scan, rank)
        in_play, quiet = {name for name, _ in self._rivals}, set()
        trusted = [place.scan.settled if place.scan else place.cached for place in places]
        for rank, entries in enumerate([*trusted, unnamed]):
            quiet.update(entries)
            for entry in [entry for entry in entries if entry.name in in_play]:
                quiet.remove(entry)
                self._add(entry, rank)

        self.untouched = [entry for entry in old or [] if entry in quiet]
        others = [entry for entry in old or [] if entry not in quiet]
        self._old_position = {entry: index for index, entry in enumerate(others)}
        self.entries = [entry for rivals in self._rivals.values() for entry in self._order(rivals)]

    def _add(self, entry: Entry, rank: int) -> _Candidate:
        candidate = _Candidate(entry, rank)
        self._rivals.setdefault((entry.name, entry.flags & ABI_MASK), []).append(candidate)
        return candidate

    def _may_change(self, name: str, is_devices: bool) -> bool:
        """With no cache the image has recorded no choice, so ldconfig's order stands."""
        return (is_devices or not self._has_cache) and not is_runtime(name)

    def _add_scanned(self, place: Place, scan: Scan, rank: int) -> None:
        if scan.has_leftover:
            self.steps.append(RemoveLeftover(place.path))
        groups: dict[str, list[Library]] = {}
        for library in scan.libraries.values():
            groups.setdefault(_cache_name(library), []).append(library)
        cached: dict[str, list[Entry]] = {}
        for entry in scan.live_entries:
            cached.setdefault(entry.name, []).append(entry)

        for name, group in groups.items():
            best = group[0]
            if name not in cached or any(library.inode != best.inode for library in group):
                best = max(group, key=lambda library: _preference(library, place))
            is_devices = _is_claimed(best, place.claim, scan.has_mounts)
            may_change = self._may_change(name, is_devices)
            entries = cached.get(name, [])
            if may_change or not entries:
                entries = [self._entry_for(place, scan, name, best, may_change, entries)]
                entries += _revived_links(place, scan, entries[0])
            for entry in entries:
                candidate = self._add(entry, rank)
                candidate.is_devices = is_devices
                candidate.loads_uncached = place.is_system and entry.name in scan.libraries

    def _entry_for(
        self,
        place: Place,
        scan: Scan,
        name: str,
        best: Library,
        may_change: bool,
        cached: list[Entry],
    ) -> Entry:
        file = best.name if place.hwcaps else self._link(place, scan, name, best, may_change)
        for entry in cached:
            if entry.path.endswith(f"/{file}") and entry.flags == best.flags:
                return entry
        return Entry(name, f"{place.path}/{file}", best.flags, best.hwcap)

    def _link(self, place: Place, scan: Scan, name: str, best: Library, may_change: bool) -> str:
        """Plan the soname link if it is due, and return the file name for the cache."""
        holder = scan.libraries.get(name)
        if holder and (holder.inode == best.inode or not may_change):
            return name
        if holder and not holder.is_link and _standing(holder, place) >= _standing(best, place):
            return name
        if scan.can_link and name not in scan.not_links:
            self.steps.append(MakeLink(f"{place.path}/{name}", best.name, "its soname"))
            return name
        self.steps.append(Note(f"{place.path}/{name} cannot be a link; caching {best.name} itself"))
        return best.name

    def _order(self, rivals: list[_Candidate]) -> list[Entry]:
        if len(rivals) == 1:
            return [rivals[0].entry]
        name = rivals[0].entry.name
        rivals.sort(key=_Candidate.ldconfig_order)
        by_ldconfig = rivals[0]
        if not self._may_change(name, any(rival.is_devices for rival in rivals)):
            rivals.sort(key=self._seniority)
            # The loader's two names, in /lib64 and in its real folder, are one file.
            if rivals[0] is not by_ldconfig and not name.startswith("ld-"):
                kept, other = rivals[0].entry.path, by_ldconfig.entry.path
                self.steps.append(Note(f"{kept} stays ahead of {other}: the image loads it today"))
        return [rival.entry for rival in rivals]

    def _seniority(self, candidate: _Candidate) -> tuple[int, bool]:
        position = self._old_position.get(candidate.entry, len(self._old_position))
        return position, not candidate.loads_uncached


def _revived_links(place: Place, scan: Scan, linked: Entry) -> list[Entry]:
    """create-symlinks runs first, so its libcuda.so dangles until the soname link is made."""
    if linked.path != f"{place.path}/{linked.name}":
        return []
    return [
        Entry(name, f"{place.path}/{name}", linked.flags, linked.hwcap)
        for name in scan.waiting_links.get(linked.name, [])
        if _is_short_name(name, linked.name)
    ]


def _is_claimed(library: Library, claim: str, folder_has_mounts: bool) -> bool:
    if claim in (NONE, ALL):
        return claim == ALL
    if folder_has_mounts:
        return library.is_mounted
    return claim == MOUNTED_ELSE_ALL or library.is_new
