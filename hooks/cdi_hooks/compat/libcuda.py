"""Find a libcuda in a folder, and learn what can be learned without loading it."""

from __future__ import annotations

import os

from cdi_hooks.compat.probe import GLIBC_PARTS, MAX_FILES, Outcome, Probe
from cdi_hooks.errors import FormatError
from cdi_hooks.formats import elf
from cdi_hooks.formats.ldcache import sort_key
from cdi_hooks.formats.nvidia import NOTE_OWNER, CompatNote, version_in_file_name
from cdi_hooks.ldcache.scan import is_usable
from cdi_hooks.linux.root import Root

SONAME = "libcuda.so.1"


def is_libcuda(path: str) -> bool:
    return os.path.basename(path).startswith("libcuda.so.")


def libcuda_files(root: Root, folder: str) -> list[str]:
    """Best first, by ldconfig's rule; empty ones last."""
    paths = [f"{folder}/{name}" for name in root.names_in(folder) if is_libcuda(name)]
    found = {path: status for path in paths if (status := root.stat(path))}
    return sorted(found, key=lambda path: (is_usable(found[path]), sort_key(path)), reverse=True)


class Libcuda:
    """`outcome` starts as what reading the file showed; a probe replaces it."""

    def __init__(self, root: Root, path: str) -> None:
        self.root = root
        self.path = path
        self.version = version_in_file_name(path) or version_in_file_name(root.readlink(path) or "")
        self.note: CompatNote | None = None
        self.note_fault = ""
        self.outcome = Outcome(untried="it was not probed")
        self.is_64_bit = True
        self._needed: list[str] = []
        try:
            self._read()
        except FormatError as error:
            self.outcome = Outcome(failure=str(error))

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

    def start_probe(self, search: list[str]) -> Probe | None:
        """`search` is where its dependencies may be, after its own folder."""
        if self.outcome.failure:
            return None
        folders = [os.path.dirname(self.path), *search]
        return Probe(
            self.root, [*_dependencies(self.root, self._needed, folders, {SONAME}), self.path]
        )


def _dependencies(root: Root, names: list[str], folders: list[str], seen: set[str]) -> list[str]:
    """In loading order. One that is missing is left for the loader to complain of."""
    paths = []
    for name in names:
        if name in seen or "/" in name or name.startswith(GLIBC_PARTS) or len(seen) >= MAX_FILES:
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
