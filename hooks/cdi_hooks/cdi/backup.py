"""The file beside an adopted spec: one line of header, then the spec as it was, byte for byte."""

import contextlib
import hashlib
import os
import re
from dataclasses import dataclass

from cdi_hooks.cdi import files
from cdi_hooks.cdi.registry import files_in
from cdi_hooks.errors import HookError

# Engines load only *.json and *.yaml.
SUFFIX = ".cdi-hooks-backup"
_HEADER = "# cdi-hooks backup 1 sha256:"


@dataclass(frozen=True)
class Backup:
    original: bytes
    adopted_digest: str  # of the spec as adopt wrote it; any other content is someone's later work

    def encode(self) -> bytes:
        return f"{_HEADER}{self.adopted_digest}\n".encode() + self.original


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def path_for(spec_file: str) -> str:
    return os.path.realpath(spec_file) + SUFFIX


def read(spec_file: str) -> Backup | None:
    data = files.read_if_present(path_for(spec_file))
    if data is None:
        return None
    header = re.match(_HEADER.encode() + rb"([0-9a-f]{64})\r?\n", data)
    if not header:
        cause = f"{path_for(spec_file)} is not a backup that this version wrote"
        raise HookError(cause, "use the version that wrote it, or move it away")
    return Backup(data[header.end() :], header[1].decode())


def discard(spec_file: str) -> None:
    if os.path.lexists(path_for(spec_file)):
        os.unlink(path_for(spec_file))


def orphans(folder: str) -> list[str]:
    """The specs that are gone while their backups are not."""
    names = (path.removesuffix(SUFFIX) for path in files_in(folder, (SUFFIX,)))
    return [name for name in names if not os.path.lexists(name)]


def follow_renames(folder: str) -> None:
    """A spec that was renamed is known by its digest."""
    gone: dict[str, str] = {}
    for name in orphans(folder):
        with contextlib.suppress(HookError, OSError):
            if kept := read(name):
                gone[kept.adopted_digest] = name
    for file in files_in(folder) if gone else ():
        with contextlib.suppress(OSError):
            if old_name := gone.get(digest(files.read_regular(file))):
                os.rename(path_for(old_name), path_for(file))
