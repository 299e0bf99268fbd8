"""Make mounts in a container that is being created, never where they would reach the host."""

from __future__ import annotations

import errno
import os
import stat

from cdi_hooks.errors import HookError
from cdi_hooks.linux import syscalls
from cdi_hooks.linux.namespace import OUR_SOURCE, MountInfo, Namespace
from cdi_hooks.linux.root import Descriptor, Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Flags of mount(2). statvfs reports the first four with the same values.
_READ_ONLY, _NOSUID, _NODEV, _NOEXEC, _REMOUNT, _BIND = 1, 2, 4, 8, 32, 4096
_RESTRICTIONS = _NOSUID | _NODEV | _NOEXEC


def _set_read_only(mount: Descriptor, is_read_only: bool) -> None:
    flags = _REMOUNT | _BIND | (os.fstatvfs(mount.fd).f_flag & _RESTRICTIONS)
    if is_read_only:
        flags |= _READ_ONLY
    syscalls.mount("", mount.path, "", flags, "")


class Mounter:
    """Changes what a container sees at a path, and leaves the image's files as they are."""

    def __init__(self, root: Root, namespace: Namespace) -> None:
        self._root = root
        self._namespace = namespace

    def hide_folder(self, path: str) -> None:
        """Mount an empty, read-only directory over `path`."""
        with self._open_target(path) as target, self._namespace:
            flags = _READ_ONLY | _RESTRICTIONS
            syscalls.mount(OUR_SOURCE, target.path, "tmpfs", flags, "mode=755,size=4k")

    def cover_file(self, path: str, data: bytes) -> None:
        """Mount a read-only file that holds `data` over `path`."""

        def mount_copy(scratch: str) -> None:
            with open(f"{scratch}/file", "wb") as file:
                file.write(data)
                os.fchmod(file.fileno(), 0o444)
            syscalls.mount(f"{scratch}/file", target.path, "", _BIND, "")

        with self._open_target(path) as target, self._namespace:
            self._with_scratch(mount_copy)
            with self._root.resolve(path) as copy:
                _set_read_only(copy, True)

    def change_read_only(self, folder: str, change: Callable[[], None]) -> None:
        """Run `change` on a writable overlay of a directory, then make the overlay read-only."""
        with self._root.resolve(folder) as target:
            mount = self._unshared_mount_of(target, folder)
            with self._namespace:
                top = self._root.inside(mount.point if mount.is_ours else target.real_path())
                if top == "/":
                    raise OSError(errno.EROFS, os.strerror(errno.EROFS))
                if not mount.is_ours:
                    self._overlay(target, mount)
        with self._root.resolve(top) as overlay:
            try:
                with self._namespace:
                    _set_read_only(overlay, False)
                change()
            finally:
                with self._namespace:
                    _set_read_only(overlay, True)

    def _overlay(self, target: Descriptor, beneath: MountInfo) -> None:
        def mount_overlay(scratch: str) -> None:
            status = os.fstat(target.fd)
            os.mkdir(f"{scratch}/work")
            os.mkdir(f"{scratch}/upper")
            os.chmod(f"{scratch}/upper", stat.S_IMODE(status.st_mode))
            try:
                os.chown(f"{scratch}/upper", status.st_uid, status.st_gid)
            except OSError:
                pass  # The owner is not mapped in this user namespace.
            layers = f"lowerdir={target.path},upperdir={scratch}/upper,workdir={scratch}/work"
            flags = os.fstatvfs(target.fd).f_flag & _RESTRICTIONS
            syscalls.mount(OUR_SOURCE, target.path, "overlay", flags, layers)

        # An overlay hides the mounts below it, such as the driver's files, so they are made again.
        prefix = target.real_path() + "/"
        clones = {}
        for mount in self._namespace.mounts():
            if mount.parent == beneath.id and mount.point.startswith(prefix):
                path = self._root.inside(mount.point)
                with self._root.resolve(path) as source:
                    clones[path] = Descriptor(syscalls.clone_mount(source.fd))
        self._with_scratch(mount_overlay)
        for path, clone in clones.items():
            with clone, self._root.resolve(path) as mount_point:
                syscalls.attach_mount(clone.fd, mount_point.fd)

    def _with_scratch(self, use: Callable[[str], None]) -> None:
        """Call `use` with the path of an empty tmpfs.

        The kernel takes a tmpfs as a mount's source only while it is attached somewhere, so it is
        attached over the root for that moment.
        """
        with self._open_target("/"), Descriptor(syscalls.new_tmpfs(OUR_SOURCE)) as scratch:
            syscalls.attach_mount(scratch.fd, self._root.fd)
            try:
                use(scratch.path)
            finally:
                syscalls.detach_mount(scratch.path)

    def _unshared_mount_of(self, target: Descriptor, path: str) -> MountInfo:
        mount = self._namespace.mount_of(target.fd)
        if mount is None or mount.is_shared:
            cause = f"a mount at {path} would propagate to the host"
            raise HookError(cause, "give that volume private or slave propagation")
        return mount

    def _open_target(self, path: str) -> Descriptor:
        target = self._root.resolve(path)
        self._unshared_mount_of(target, path)
        return target
