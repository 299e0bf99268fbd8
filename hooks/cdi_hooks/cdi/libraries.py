"""The shared libraries that an operator names, and where a container is to find them."""

import fnmatch
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from cdi_hooks.errors import BadInput, FormatError
from cdi_hooks.formats.elf import SharedLibrary


@dataclass
class Library:
    host_path: str
    container_path: str
    soname: str | None
    # Other names that it has on the host, as libcuda.so. update-ldcache links the soname.
    aliases: set[str] = field(default_factory=set)


def collect(paths: Sequence[str], container_folder: str | None) -> tuple[list[Library], list[str]]:
    """The libraries, and why any file of a folder was left out. Links are followed."""
    by_place: dict[str, Library] = {}
    left_out = []
    for given in paths:
        is_folder = os.path.isdir(given)
        names = fnmatch.filter(sorted(os.listdir(given)), "lib*.so*") if is_folder else []
        usable = 0
        for path in [os.path.join(given, name) for name in names] if is_folder else [given]:
            try:
                _add(by_place, path, container_folder)
                usable += 1
            except FormatError as error:
                if not is_folder:
                    raise BadInput(f"cannot use {path}: {error}", "name a shared library") from None
                left_out.append(f"left out {path}: {error}")
        if not usable:
            raise BadInput(
                f"{given} holds no shared library", "name the folder of the lib*.so files"
            )
    return list(by_place.values()), left_out


def _add(by_place: dict[str, Library], path: str, container_folder: str | None) -> None:
    real = os.path.realpath(path)
    soname = _soname(real)
    if soname == "libc.so.6":
        cause = f"{path} is the host's C library, which would break an image's programs"
        raise BadInput(cause, "name the driver's libraries, not the system's folder")
    folder, name = os.path.split(real)
    place = os.path.join(container_folder or folder, name)
    library = by_place.setdefault(place, Library(real, place, soname))
    if library.host_path != real:
        cause = f"{library.host_path} and {real} would both be {place}"
        raise BadInput(cause, "leave one out, or leave out --container-folder")
    library.aliases |= {os.path.basename(path)} - {name, soname}


def _soname(path: str) -> str | None:
    if not os.path.isfile(path):
        raise FormatError("it is not a file" if os.path.exists(path) else "it does not exist")
    with open(path, "rb") as file:
        descriptor = file.fileno()
        size = os.fstat(descriptor).st_size
        return SharedLibrary(lambda n, offset: os.pread(descriptor, n, offset), size).soname
