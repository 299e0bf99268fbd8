"""Observe one folder of libraries, opening only the files that the cache does not account for."""

from __future__ import annotations

import os
import stat

from cdi_hooks.errors import FormatError
from cdi_hooks.formats import elf, ldcache
from cdi_hooks.formats.ldcache import Entry
from cdi_hooks.ldcache.survey import Survey, looks_like_library
from cdi_hooks.linux.editor import TEMPORARY_NAME
from cdi_hooks.linux.root import Folder, Identity, Root, identity


class Library:
    """One name in a folder that leads to a usable library."""

    __slots__ = ("name", "soname", "flags", "hwcap", "inode", "is_link", "is_new", "is_mounted")

    def __init__(self, name: str, known: Entry, inode: Identity, is_link: bool, is_new: bool):
        self.name = name
        self.soname = known.name or name
        self.flags = known.flags
        self.hwcap = known.hwcap
        self.inode = inode
        self.is_link = is_link
        self.is_new = is_new
        self.is_mounted = False


class Scan:
    def __init__(self) -> None:
        self.settled: list[Entry] = []  # cached, still there, and with no rival in sight
        self.libraries: dict[str, Library] = {}
        self.live_entries: list[Entry] = []
        self.not_links: set[str] = set()  # names that a soname link may not replace
        self.waiting_links: dict[str, list[str]] = {}  # by target, which is missing or empty
        self.passed_over: list[tuple[str, str]] = []
        self.can_link = False
        self.has_mounts = False
        self.has_leftover = False


def file_name(entry: Entry) -> str:
    return entry.path.rpartition("/")[2]


def is_usable(status: os.stat_result | None) -> bool:
    """A committed image keeps an empty file wherever a library was once mounted."""
    return bool(status and stat.S_ISREG(status.st_mode) and status.st_size >= elf.SMALLEST_FILE)


def scan_folder(
    root: Root,
    path: str,
    cached: list[Entry],
    *,
    is_hwcaps: bool,
    is_requested: bool,
    in_play: set[str] | None = None,
) -> Scan:
    scan = Scan()
    folder = root.open_folder(path)
    if folder is None:
        return scan
    with folder:
        survey = Survey(folder, cached, in_play)
        names = sorted(survey.open_names & folder.entries.keys())
        files = _usable_files(folder, names, scan)
        scan.settled = survey.settled
        scan.live_entries = [entry for entry in survey.open_entries if file_name(entry) in files]
        links = {name for name in names if folder.entries[name].is_symlink()}
        _identify(root, path, files, links, survey.open_entries, is_hwcaps, scan)

        sonames = {library.soname for library in scan.libraries.values()} & folder.entries.keys()
        scan.not_links = {name for name in sonames if not folder.entries[name].is_symlink()}
        for name in sorted(links - files.keys()):
            if looks_like_library(name) and (target := root.readlink(f"{path}/{name}")):
                scan.waiting_links.setdefault(target.removeprefix(f"{path}/"), []).append(name)

        is_mounted = root.is_mounted(path)
        # A mounted folder is the host's, so not ours to change.
        scan.can_link = not is_mounted and (
            folder.is_writable() or (is_requested and root.can_cover(path))
        )
        scan.has_leftover = scan.can_link and TEMPORARY_NAME in folder.entries
        if is_requested:
            _mark_mounts(root, folder, is_mounted, scan)
            libraries = scan.libraries.values()
            scan.has_mounts = any(library.is_mounted for library in libraries) or (
                any(library.is_new for library in libraries)
                and any(map(folder.is_mount_point, survey.settled_files))
            )
    return scan


def _usable_files(folder: Folder, names: list[str], scan: Scan) -> dict[str, os.stat_result]:
    files = {}
    for name in names:
        if status := folder.stat(name):
            if is_usable(status):
                files[name] = status
            elif stat.S_ISREG(status.st_mode):
                scan.passed_over.append(
                    (name, "it is too short" if status.st_size else "it is empty")
                )
    return files


def _identify(
    root: Root,
    path: str,
    files: dict[str, os.stat_result],
    links: set[str],
    cached: list[Entry],
    is_hwcaps: bool,
    scan: Scan,
) -> None:
    by_name = {file_name(entry): entry for entry in scan.live_entries}
    # Where libfoo.so.1 is gone, libfoo.so's entry is no evidence of the file's soname.
    doubted = {e.name.partition(".so")[0] + ".so" for e in cached if file_name(e) not in files}
    # Of libfoo.so and libfoo.so.1, the longer is the soname.
    by_inode = {
        identity(files[name]): by_name[name]
        for name in sorted(by_name, key=len)
        if name not in doubted
    }
    opened: dict[Identity, Entry] = {}

    for name, status in files.items():
        inode, is_link = identity(status), name in links
        known = by_name.get(name) or by_inode.get(inode)
        # A file cached under its own name may have no soname; then each link to it is an entry.
        if known and name not in by_name and file_name(known) not in links:
            known = None
        if known is None:
            try:
                known = opened.get(inode) or _read(root, f"{path}/{name}", is_hwcaps)
            except FormatError as error:
                scan.passed_over.append((name, str(error)))
                continue
            opened[inode] = known
        scan.libraries[name] = Library(name, known, inode, is_link, inode not in by_inode)


def _read(root: Root, path: str, is_hwcaps: bool) -> Entry:
    try:
        file = root.open_file(path)
    except PermissionError:
        raise FormatError("it may not be read") from None
    if file is None:
        raise FormatError("it is gone")
    with file:
        library = elf.SharedLibrary(file.read, file.size)
        soname = library.soname or ""
        if "/" in soname or soname in (".", ".."):
            raise FormatError("its soname is a path")
        hwcap = ldcache.named_hwcap(library.x86_isa_level()) if is_hwcaps else 0
        return Entry(soname, path, ldcache.flags_for(library), hwcap)


def _mark_mounts(root: Root, folder: Folder, on_a_mount: bool, scan: Scan) -> None:
    mounted = {
        library.inode: folder.is_mount_point(name)
        for name, library in scan.libraries.items()
        if not library.is_link
    }
    for name, library in scan.libraries.items():
        if library.inode in mounted:
            library.is_mounted = mounted[library.inode]
        else:  # A link out of the folder.
            library.is_mounted = not on_a_mount and root.is_mounted(f"{folder.name}/{name}")
