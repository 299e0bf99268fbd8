"""Changes to a container's files. Each holds the parent folder and acts on one name in it."""

from __future__ import annotations

import errno
import os
import stat

from cdi_hooks.errors import HookError
from cdi_hooks.linux.root import Descriptor, Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from cdi_hooks.linux.mounter import Mounter

# Fixed, so that the next run removes what a killed one left. The root's lock keeps runs apart.
TEMPORARY_NAME = ".cdi-hooks.tmp"
_MAX_NEW_FOLDERS = 64
_FOLDER = os.O_PATH | os.O_DIRECTORY


class OnAMount(HookError):
    def __init__(self, path: str) -> None:
        cause = f"{path} leads into a mount, which may be the host's folder"
        super().__init__(cause, "mount single files there instead, or mend the image's links")


class Editor:
    def __init__(self, root: Root) -> None:
        self._root = root

    def mounter(self) -> Mounter:
        if not self._root.may_mount:
            cause = "a mount is needed, but no container is being created"
            raise HookError(cause, "let the runtime call this hook")
        from cdi_hooks.linux.mounter import Mounter  # Most starts mount nothing.

        return Mounter(self._root, self._root.namespace)

    def write(self, path: str, data: bytes) -> None:
        """One of our own files, which never lands in a mounted folder."""

        def create(parent: int) -> None:
            fd = os.open(TEMPORARY_NAME, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(fd, "wb") as file:
                file.write(data)
                os.fchmod(fd, 0o644)

        try:
            self._change(path, lambda parent, name: _replace(parent, name, create))
        except (OnAMount, OSError) as error:
            is_mounted = isinstance(error, OnAMount) or error.errno == errno.EBUSY
            if not (is_mounted and self._root.may_mount and self._root.stat(path)):
                raise
            self.mounter().cover_file(path, data)

    def symlink(self, path: str, target: str, *, on_mounts: bool = False) -> None:
        def create(parent: int) -> None:
            os.symlink(target, TEMPORARY_NAME, dir_fd=parent)

        def act(parent: int, name: str) -> None:
            try:
                os.symlink(target, name, dir_fd=parent)
                _adopt(parent, name)
            except FileExistsError:
                _replace(parent, name, create)

        self._change(path, act, on_mounts)

    def remove(self, path: str) -> None:
        if self._root.stat(path, follow=False):
            self._change(path, _unlink)

    def chmod(self, path: str, mode: int) -> None:
        with self._root.resolve(path) as handle:
            self._check_place(handle, path, on_mounts=True)
            status = os.fstat(handle.fd)
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                raise HookError(f"{path} is a hard link, perhaps to a host file", "make it a copy")
            os.chmod(handle.path, mode)

    def _change(self, path: str, act: Callable[[int, str], None], on_mounts: bool = False) -> None:
        folder, name = os.path.split(path)

        def change() -> None:
            with self._make_folders(folder, on_mounts) as parent:
                act(parent.fd, name)

        try:
            change()
        except OSError as error:
            existing = folder
            while existing.strip("/") and not self._root.folder_identity(existing):
                existing = os.path.dirname(existing)
            if error.errno != errno.EROFS or not self._root.can_cover(existing):
                raise
            self.mounter().change_read_only(existing, change)

    def _check_place(self, handle: Descriptor, path: str, on_mounts: bool) -> None:
        """A flag may name a path on a mount, such as /dev. The image's links may not lead there."""
        if self._root.holds(handle):
            return
        if not (on_mounts and self._root.leads_straight_to(path, handle)):
            raise OnAMount(path)

    def _make_folders(self, path: str, on_mounts: bool, depth: int = 0) -> Descriptor:
        try:
            folder = self._root.resolve(path, _FOLDER)
        except FileNotFoundError:
            path = path.rstrip("/")
            above, name = os.path.split(path)
            if not name or depth > _MAX_NEW_FOLDERS:
                raise
            if (target := self._root.readlink(path)) is not None:
                # A dangling link; the kernel has already ruled out a loop.
                return self._make_folders(os.path.join(above, target), False, depth + 1)
            with self._make_folders(above, on_mounts, depth + 1) as parent:
                try:
                    os.mkdir(name, 0o755, dir_fd=parent.fd)
                    _adopt(parent.fd, name)
                except FileExistsError:
                    pass
            folder = self._root.resolve(path, _FOLDER)
        self._check_place(folder, path, on_mounts)
        return folder


def _replace(parent: int, name: str, create: Callable[[int], None]) -> None:
    """Rename a new inode into place, so that no link, hard or soft, is written through."""
    _unlink(parent, TEMPORARY_NAME)
    try:
        create(parent)
        _adopt(parent, TEMPORARY_NAME)
        os.rename(TEMPORARY_NAME, name, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError:
        _unlink(parent, TEMPORARY_NAME)
        raise


def _adopt(parent: int, name: str) -> None:
    """At prestart we are the host's root, whom a user namespace knows as nobody."""
    folder = os.fstat(parent)
    if folder.st_uid != os.geteuid():
        try:
            os.chown(name, folder.st_uid, folder.st_gid, dir_fd=parent, follow_symlinks=False)
        except OSError:
            pass


def _unlink(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
