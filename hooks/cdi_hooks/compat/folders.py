"""Find an image's compat folders, and the ways in which the image itself would load them."""

from __future__ import annotations

import os

from cdi_hooks.compat.host import USUAL_DRIVER_FOLDERS, is_orin
from cdi_hooks.compat.libcuda import SONAME, Libcuda, libcuda_files
from cdi_hooks.compat.settings import DEFAULT_FOLDER
from cdi_hooks.errors import FormatError
from cdi_hooks.formats import ldconf
from cdi_hooks.ldcache.loaders import Loaders
from cdi_hooks.ldcache.scan import is_usable
from cdi_hooks.ldcache.survey import looks_like_library
from cdi_hooks.linux.root import Identity, Root

BY_ENVIRONMENT, BY_CONF, BY_CACHE = "LD_LIBRARY_PATH", "ld.so.conf", "ld.so.cache"
BY_UNKNOWN_ENVIRONMENT = "its environment, which cannot be read,"

# Each is a probe, so an image may not have many.
MAX_FOLDERS, MAX_LIBRARIES_IN_A_FOLDER, _MAX_PATH_ITEMS = 4, 3, 256

_ORIN_FOLDER = "/usr/local/cuda/compat_orin"
_DRIVER_PREFIXES = ("libcuda.so", "libcudadebugger", "libnvidia-", "libnvcu", "libnvoptix")


class CompatFolder:
    def __init__(self, root: Root, path: str, files: list[str]) -> None:
        self.path = path
        self.libraries = [Libcuda(root, file) for file in files[:MAX_LIBRARIES_IN_A_FOLDER]]
        self.routes: list[str] = []
        names = filter(looks_like_library, root.names_in(path))
        # Something that must not vanish with the folder.
        self.bystander = next((name for name in names if not name.startswith(_DRIVER_PREFIXES)), "")


def library_path(environment: dict[str, str] | None) -> list[str]:
    text = (environment or {}).get("LD_LIBRARY_PATH", "").replace(";", ":")
    return [path for path in text.split(":") if path.startswith("/")][:_MAX_PATH_ITEMS]


def find_folders(
    root: Root, loaders: Loaders, configured: str, environment: dict[str, str] | None
) -> list[CompatFolder]:
    """Best first. What LD_LIBRARY_PATH names comes first, since nothing can outrank it."""
    found: dict[Identity, CompatFolder] = {}

    def add(path: str) -> CompatFolder | None:
        inode = root.folder_identity(path)
        if inode and inode not in found and len(found) < MAX_FOLDERS:
            try:
                path = ldconf.clean_folder(path)
            except FormatError:
                return None
            if files := libcuda_files(root, path):
                found[inode] = CompatFolder(root, path, files)
        return found.get(inode) if inode else None

    # NGC images keep the libraries in lib.real, and link lib to it at their own start.
    usual = [configured, f"{configured}/lib.real", f"{configured}/lib"]
    if configured == DEFAULT_FOLDER:
        usual = [_ORIN_FOLDER] if root.stat(_ORIN_FOLDER) and is_orin() else [*usual, _ORIN_FOLDER]
    for path in usual:
        add(path)

    routes = {
        BY_ENVIRONMENT: library_path(environment),
        BY_CONF: loaders.image_folders(),
        BY_CACHE: loaders.cached_folders(SONAME),
    }
    for route, paths in routes.items():
        for path in list({root.folder_identity(p): p for p in paths}.values())[:_MAX_PATH_ITEMS]:
            for target in _folders_reached(root, path):
                inode = root.folder_identity(target)
                folder = found.get(inode) if inode else None
                if folder is None and _is_compat(root, loaders, target):
                    folder = add(target)
                if folder and route not in folder.routes:
                    folder.routes.append(route)
    if environment is None and root.may_mount:
        for folder in found.values():
            folder.routes.append(BY_UNKNOWN_ENVIRONMENT)
    return sorted(found.values(), key=lambda folder: BY_ENVIRONMENT not in folder.routes)


def _folders_reached(root: Root, path: str) -> list[str]:
    """The folder itself, and the one that its libcuda.so.1 is a link into."""
    real = root.real_path_of(f"{path}/{SONAME}")
    return [path, os.path.dirname(real)] if real else [path]


def _is_compat(root: Root, loaders: Loaders, path: str) -> bool:
    """For a folder that no flag names. The host's own driver may carry the same note."""
    if "compat" in path:
        return any(is_usable(root.stat(file)) for file in libcuda_files(root, path))
    library = f"{path}/{SONAME}"
    if not is_usable(root.stat(library)) or root.is_mounted(library):
        return False
    drivers = {root.folder_identity(p) for p in loaders.driver_folders() + USUAL_DRIVER_FOLDERS}
    return root.folder_identity(path) not in drivers and Libcuda(root, library).note is not None
