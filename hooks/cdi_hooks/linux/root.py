"""The one way to touch a container's files.

Every path is resolved by the kernel as if the root were "/", so no link or ".." leads out,
whatever is renamed meanwhile. Changes hold the parent folder and act on one name in it.
"""

from __future__ import annotations

import errno
import os
import stat

from cdi_hooks.errors import HookError
from cdi_hooks.linux import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Self = TypeVar("Self", bound="Descriptor")

Identity = tuple[int, int]

MAX_FOLDER_ENTRIES = 500_000
_MAX_LINKS = 40
_LOCK_PATIENCE_SECONDS = 30
# Fixed, so that the next run removes what a killed one left. The lock keeps runs apart.
_TEMPORARY_NAME = ".cdi-hooks.tmp"
# The container's own processes could not reach such a path either.
_UNREACHABLE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES}


def identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class Descriptor:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


class File(Descriptor):
    def __init__(self, fd: int, size: int) -> None:
        super().__init__(fd)
        self.size = size

    def read(self, length: int, offset: int) -> bytes:
        # Never past the stated size: files in /proc state 0, and reading some of them blocks.
        length = min(length, self.size - offset)
        return os.pread(self.fd, length, offset) if length > 0 else b""


class Folder(Descriptor):
    """An open folder and its listing, to look at many files without resolving each path."""

    def __init__(self, fd: int, root: Root, path: str) -> None:
        super().__init__(fd)
        self._root = root
        self.path = path
        self._device = os.fstat(fd).st_dev
        self.entries: dict[str, os.DirEntry[str]] = {}

    def list(self) -> None:
        with os.scandir(self.fd) as listing:
            for entry in listing:
                self.entries[entry.name] = entry
                if len(self.entries) > MAX_FOLDER_ENTRIES:
                    cause = f"{self.path} has over {MAX_FOLDER_ENTRIES} entries"
                    raise HookError(cause, "keep libraries apart from other files in the image")

    def stat(self, name: str) -> os.stat_result | None:
        """Follows links. One to a neighbour, the usual kind, costs a single readlink."""
        try:
            entry = self.entries.get(name)
            for _ in range(_MAX_LINKS):
                if entry is None:
                    break
                if not entry.is_symlink():
                    return entry.stat(follow_symlinks=False)
                entry = self.entries.get(os.readlink(entry.name, dir_fd=self.fd))
        except OSError:
            pass  # It changed since the listing; ask again from the root.
        return self._root.stat(f"{self.path}/{name}")

    def is_mount_point(self, name: str, status: os.stat_result) -> bool:
        entry = self.entries[name]
        # A listing shows the covered inode, so agreement rules a mount out at no cost.
        if entry.is_symlink() or identity(status) == (self._device, entry.inode()):
            return False
        return _crosses_mount(self.fd, name)

    def is_writable(self) -> bool:
        return os.access(".", os.W_OK, dir_fd=self.fd, effective_ids=True)


def _crosses_mount(folder: int, path: str) -> bool:
    try:
        os.close(syscalls.open_in_root(folder, path, os.O_PATH, cross_mounts=False))
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


class Root(Descriptor):
    """Methods that look return None for a path that leads nowhere; others raise OSError."""

    def __init__(self, host_path: str) -> None:
        super().__init__(os.open(host_path, os.O_RDONLY | os.O_DIRECTORY))

    def is_host_root(self) -> bool:
        return identity(os.fstat(self.fd)) == identity(os.stat("/"))

    def lock(self) -> None:
        """Keep other hooks from changing this root until it is closed."""
        if not syscalls.lock(self.fd, _LOCK_PATIENCE_SECONDS):
            cause = f"the container's root stayed locked for {_LOCK_PATIENCE_SECONDS} s"
            raise HookError(cause, "find the holder with lslocks")

    def stat(self, path: str, *, follow: bool = True) -> os.stat_result | None:
        handle = self._find(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW)
        if handle is None:
            return None
        with handle:
            return os.fstat(handle.fd)

    def folder_identity(self, path: str) -> Identity | None:
        status = self.stat(path)
        return identity(status) if status and stat.S_ISDIR(status.st_mode) else None

    def is_mounted(self, path: str) -> bool:
        """Whether `path` leads onto another mount than the root's, so is not the image's."""
        return _crosses_mount(self.fd, path)

    def readlink(self, path: str) -> str | None:
        handle = self._find(path, os.O_PATH | os.O_NOFOLLOW)
        if handle is None:
            return None
        with handle:
            is_link = stat.S_ISLNK(os.fstat(handle.fd).st_mode)
            return os.readlink("", dir_fd=handle.fd) if is_link else None

    def open_file(self, path: str) -> File | None:
        """Regular files only: opening a FIFO can block, and opening a device can act."""
        handle = self._find(path, os.O_PATH)
        if handle is None:
            return None
        with handle:
            status = os.fstat(handle.fd)
            if not stat.S_ISREG(status.st_mode):
                return None
            try:
                fd = os.open(f"/proc/self/fd/{handle.fd}", os.O_RDONLY | os.O_NONBLOCK)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            return File(fd, status.st_size)

    def read(self, path: str, limit: int) -> bytes | None:
        file = self.open_file(path)
        if file is None:
            return None
        with file:
            if file.size > limit:
                raise HookError(f"{path} is over {limit} bytes", "mend that file in the image")
            return file.read(file.size, 0)

    def open_folder(self, path: str) -> Folder | None:
        handle = self._find(path, os.O_RDONLY | os.O_DIRECTORY)
        if handle is None:
            return None
        folder = Folder(handle.fd, self, path)
        try:
            folder.list()
        except BaseException:
            os.close(folder.fd)
            raise
        return folder

    def names_in(self, path: str) -> list[str]:
        folder = self.open_folder(path)
        if folder is None:
            return []
        with folder:
            return sorted(folder.entries)

    def write(self, path: str, data: bytes) -> None:
        def create(parent: int) -> None:
            fd = os.open(
                _TEMPORARY_NAME, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent
            )
            with open(fd, "wb") as file:
                file.write(data)
                os.fchmod(fd, 0o644)

        self._replace(path, create)

    def symlink(self, path: str, target: str) -> None:
        self._replace(path, lambda parent: os.symlink(target, _TEMPORARY_NAME, dir_fd=parent))

    def remove(self, path: str) -> None:
        folder, name = os.path.split(path)
        parent = self._find(folder, os.O_PATH | os.O_DIRECTORY)
        if parent is not None:
            with parent:
                _unlink(parent.fd, name)

    def _find(self, path: str, flags: int) -> Descriptor | None:
        try:
            return Descriptor(syscalls.open_in_root(self.fd, path or "/", flags))
        except OSError as error:
            if error.errno in _UNREACHABLE:
                return None
            raise

    def _replace(self, path: str, create: Callable[[int], None]) -> None:
        """Rename a new inode into place, so that no link, hard or soft, is written through."""
        folder, name = os.path.split(path)
        with self._make_folders(folder) as parent:
            _unlink(parent.fd, _TEMPORARY_NAME)
            try:
                create(parent.fd)
                os.rename(_TEMPORARY_NAME, name, src_dir_fd=parent.fd, dst_dir_fd=parent.fd)
            except OSError:
                _unlink(parent.fd, _TEMPORARY_NAME)
                raise

    def _make_folders(self, path: str) -> Descriptor:
        flags = os.O_PATH | os.O_DIRECTORY
        try:
            return Descriptor(syscalls.open_in_root(self.fd, path or "/", flags))
        except FileNotFoundError:
            above, name = os.path.split(path.rstrip("/"))
            if not name:
                raise
        with self._make_folders(above) as parent:
            if (target := self.readlink(path.rstrip("/"))) is not None:
                # A dangling link; the kernel has already ruled out a loop.
                return self._make_folders(os.path.join(above, target))
            try:
                os.mkdir(name, 0o755, dir_fd=parent.fd)
            except FileExistsError:
                pass
        return Descriptor(syscalls.open_in_root(self.fd, path, flags))


def _unlink(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
