"""Sort a folder's names into those that the cache settles, and those that need a closer look.

This runs once for each library of the image, so it makes one system call for each at most.
"""

from __future__ import annotations

from cdi_hooks.formats import elf
from cdi_hooks.formats.ldcache import Entry
from cdi_hooks.linux.root import Folder

# In a larger folder, a cached file's size is checked only if another file bids for its name.
MAX_ENTRIES_TO_MEASURE = 1000


def looks_like_library(name: str) -> bool:
    """ldconfig's test, which keeps it from opening everything."""
    if name.startswith(("lib", "ld-")):
        return ".so" in name and ".#prelink#" not in name
    return name.startswith(("ld.so.", "ld64.so."))


def _shorter_names(name: str) -> list[str]:
    """libfoo.so.1.2 probably bears on libfoo.so.1 and libfoo.so."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(2, min(len(parts), 8) + 1)]


class Survey:
    """`in_play` are names that files elsewhere bid for; None settles nothing."""

    def __init__(self, folder: Folder, cached: list[Entry], in_play: set[str] | None) -> None:
        names = [entry.path.rpartition("/")[2] for entry in cached]
        if in_play is None:
            self.settled: list[Entry] = []
            self.settled_files: list[str] = []
            self.open_entries = cached
            self.open_names = {*names, *filter(looks_like_library, folder.entries)}
            return

        files = folder.neighbours(names)
        unknown = list(filter(looks_like_library, folder.entries.keys() - names - set(files)))
        gone = [entry.name for entry, file in zip(cached, files, strict=True) if file is None]
        in_play = in_play.union(*map(_shorter_names, unknown + gone))
        busy = {None, *folder.neighbours(unknown)}
        busy.update(file for e, file in zip(cached, files, strict=True) if e.name in in_play)
        if len(folder.entries) <= MAX_ENTRIES_TO_MEASURE:
            busy.update(file for file in files if file and _is_too_short(folder, file))

        self.settled = [e for e, file in zip(cached, files, strict=True) if file not in busy]
        self.settled_files = [file for file in files if file and file not in busy]
        still_open = [index for index, file in enumerate(files) if file in busy]
        self.open_entries = [cached[index] for index in still_open]
        self.open_names = {*unknown, *(names[index] for index in still_open)}
        self.open_names.update(file for file in busy if file and looks_like_library(file))


def _is_too_short(folder: Folder, name: str) -> bool:
    status = folder.stat(name)
    return status is None or status.st_size < elf.SMALLEST_FILE
