"""Observe the host's driver: its version, and the libcuda that the container is given."""

from __future__ import annotations

import os

from cdi_hooks.compat.libcuda import Libcuda, is_libcuda, libcuda_files
from cdi_hooks.container import Container
from cdi_hooks.formats.nvidia import Version, first_driver_version
from cdi_hooks.ldcache.layout import multiarch_folders
from cdi_hooks.ldcache.scan import is_usable
from cdi_hooks.linux.root import Root

# Each file, and the start of its line that holds the version.
_MODULE_FILES = (
    ("/sys/module/nvidia/version", ""),
    ("/proc/driver/nvidia/version", "NVRM version:"),
)

# update-ldcache usually runs later, so the conf does not name the driver's folder yet.
_MULTIARCH = multiarch_folders(os.uname().machine)[1]
USUAL_DRIVER_FOLDERS = [
    *("/usr/lib64", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", _MULTIARCH),
    *(f"{_MULTIARCH}/{name}" for name in ("nvidia/current", "nvidia", "tegra")),
]


def module_version() -> tuple[Version, str] | None:
    """The loaded kernel module's version, and the file that gave it."""
    for path, start in _MODULE_FILES:
        try:
            with open(path, errors="replace") as file:
                line = next((line for line in file if line.startswith(start)), "")
        except OSError:
            continue
        if version := first_driver_version(line):
            return version, path
    return None


def find_host_libcuda(
    container: Container, search: list[str], compat_folder: str
) -> Libcuda | None:
    root, config = container.root(), container.config_if_readable()
    mounts = config.mounts if config else []
    for mount in mounts:
        if not is_libcuda(mount.destination):
            continue
        if root.is_mounted(mount.destination):
            found = Libcuda(root, mount.destination)
        else:  # A bundle that is not running: go to the file that will be mounted.
            found = Libcuda(Root("/"), os.path.join(container.bundle, mount.source))
        if found.is_64_bit:
            return found

    folders = {root.folder_identity(path): path for path in reversed(search)}
    for mount in mounts:
        if "lib" in mount.destination:
            folders.setdefault(root.folder_identity(mount.destination), mount.destination)
    folders.pop(None, None)
    folders.pop(root.folder_identity(compat_folder), None)
    paths = [path for folder in reversed(folders.values()) for path in libcuda_files(root, folder)]
    # Without a mount, as in a root prepared by hand, any other libcuda stands for the host's.
    for path in sorted(paths, key=lambda path: not root.is_mounted(path)):
        if (
            is_usable(root.stat(path))
            and (found := Libcuda(root, path)).is_64_bit
            and not found.note
        ):
            return found
    return None
