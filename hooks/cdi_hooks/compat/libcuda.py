"""Find a libcuda in a folder, and learn what can be learned without loading it."""

from __future__ import annotations

import os

from cdi_hooks.compat.probe import MAX_FILES, Outcome, Probe
from cdi_hooks.errors import FormatError
from cdi_hooks.formats import elf
from cdi_hooks.formats.ldcache import sort_key
from cdi_hooks.formats.nvidia import (
    NOTE_OWNER,
    CompatNote,
    Version,
    least_cuda_level,
    version_in_file_name,
)
from cdi_hooks.ldcache.scan import is_usable
from cdi_hooks.linux.root import Root, identity

SONAME = "libcuda.so.1"
_MAX_NAMES = 256
# The shim has these loaded already, from the host.
_GLIBC_PARTS = ("libc.so.", "libm.so.", "libdl.so.", "libpthread.so.", "librt.so.", "ld-linux")


def is_libcuda(path: str) -> bool:
    return os.path.basename(path).startswith("libcuda.so.")


def libcuda_files(root: Root, folder: str) -> list[str]:
    """One name for each release in the folder, the newest first."""
    paths = [f"{folder}/{name}" for name in root.names_in(folder) if is_libcuda(name)]
    found = {path: status for path in paths[:_MAX_NAMES] if (status := root.stat(path))}
    usable = sorted((path for path in found if is_usable(found[path])), key=sort_key)
    distinct = list({identity(found[path]): path for path in usable}.values())
    distinct.sort(key=sort_key, reverse=True)
    # Beside a versioned file, libcuda.so.1 is a copy of it. An empty file is only worth a mention.
    versioned = [path for path in distinct if version_in_file_name(path)]
    return versioned or distinct[:1] or sorted(found)[-1:]


class Libcuda:
    """`outcome` starts as what reading the file showed; a probe replaces it."""

    def __init__(self, root: Root, path: str) -> None:
        self.root = root
        self.path = path
        real = root.real_path_of(path) or path
        self.version = version_in_file_name(path) or version_in_file_name(real)
        self.is_for_jetson = path.endswith(".so.1.1") or real.endswith(".so.1.1")
        self.note: CompatNote | None = None
        self.note_fault = ""
        self.outcome = Outcome(untried="it was not probed")
        self.is_64_bit = True
        self._needed: list[str] = []
        try:
            self._read()
        except FormatError as error:
            self.outcome = Outcome(failure=str(error))

    @property
    def cuda(self) -> Version | None:
        """The level that it offers, by the best evidence at hand."""
        if self.outcome.failure:
            return None
        stated = self.outcome.cuda or (self.note.cuda if self.note else None)
        return stated or (least_cuda_level(self.version) if self.version else None)

    def _read(self) -> None:
        file = self.root.open_file(self.path)
        if file is None:
            raise FormatError("it is not a regular file")
        with file:
            library = elf.SharedLibrary(file.read, file.size)
            if (library.soname or os.path.basename(self.path)) != SONAME:
                raise FormatError(f"its soname is not {SONAME}")
            self.is_64_bit, self._needed = library.is_64_bit, library.needed()
            try:
                body = library.note(NOTE_OWNER)
                self.note = CompatNote(body) if body else None
            except FormatError as error:
                self.note_fault = str(error)

    def start_probe(self, search: list[str], devices: list[str] | None = None) -> Probe | None:
        """`search` is where its dependencies may be, after its own folder."""
        if self.outcome.failure:
            return None
        folders = [os.path.dirname(self.path), *search]
        dependencies = _dependencies(self.root, self._needed, folders, {SONAME})
        return Probe(self.root, [*dependencies, self.path], devices)


def _dependencies(root: Root, names: list[str], folders: list[str], seen: set[str]) -> list[str]:
    """In loading order. One that is missing is left for the loader to complain of."""
    paths = []
    for name in names:
        if name in seen or "/" in name or name.startswith(_GLIBC_PARTS) or len(seen) >= MAX_FILES:
            continue
        seen.add(name)
        for path in (f"{folder}/{name}" for folder in folders):
            if (needed := _needed_by(root, path)) is not None:
                paths += [*_dependencies(root, needed, folders, seen), path]
                break
    return paths


def _needed_by(root: Root, path: str) -> list[str] | None:
    file = root.open_file(path)
    if file is None:
        return None
    with file:
        try:
            library = elf.SharedLibrary(file.read, file.size)
            return library.needed() if library.is_64_bit else None
        except FormatError:
            return None
