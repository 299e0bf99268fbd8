"""Observe the host's driver: its version, and the libcuda that the container is given."""

from __future__ import annotations

import os

from cdi_hooks.compat.libcuda import Libcuda, is_libcuda, libcuda_files
from cdi_hooks.compat.settings import Settings
from cdi_hooks.container import Container
from cdi_hooks.formats.nvidia import Version, first_driver_version, least_cuda_level
from cdi_hooks.gpu.nodes import device_paths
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
    container: Container, search: list[str], compat_folders: list[str]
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
    for path in compat_folders:
        folders.pop(root.folder_identity(path), None)
    paths = [path for folder in reversed(folders.values()) for path in libcuda_files(root, folder)]
    # Without a mount, as in a root prepared by hand, any other libcuda stands for the host's.
    for path in sorted(paths, key=lambda path: not root.is_mounted(path)):
        if is_usable(root.stat(path)) and (found := Libcuda(root, path)).is_64_bit:
            return found
    return None


def is_orin() -> bool:
    try:
        with open("/proc/device-tree/compatible", "rb") as file:
            return b"nvidia,tegra234" in file.read()
    except OSError:
        return False


class Host:
    """What is known of the host's driver, once `mounted` has been probed."""

    def __init__(self, container: Container, settings: Settings, mounted: Libcuda | None) -> None:
        self._mounted = mounted
        self.driver: Version | None = settings.driver
        self._source = "--host-driver-version"
        if not (settings.driver or settings.cuda):
            named = (mounted.version if mounted else None, "the driver library's name")
            self.driver, self._source = module_version() or named
        self.cuda = settings.cuda or (mounted.cuda if mounted else None)
        if self.driver and not self.cuda:
            self.cuda = least_cuda_level(self.driver)

        has_wsl_library = mounted is not None and "/wsl/" in mounted.path
        has_wsl_device = not settings.is_what_if and "/dev/dxg" in device_paths(container)
        self.is_wsl = has_wsl_library or has_wsl_device
        # Jetson's libcuda has no driver version in its name, though its kernel module has one.
        named_version = mounted.version if mounted else self.driver
        self.is_discrete = named_version is not None and settings.cuda is None

    def __str__(self) -> str:
        facts = [f"driver {self.driver}, from {self._source}" if self.driver else "driver unknown"]
        if self.cuda:
            facts.append(f"CUDA {self.cuda}")
        if self._mounted:
            facts.append(f"library {self._mounted.path}")
            if self._mounted.outcome.failure:
                facts.append(f"which does not load: {self._mounted.outcome.failure}")
        return "; ".join(facts)
