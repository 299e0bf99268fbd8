"""A process's mount namespace: its table of mounts, and a short visit to it."""

from __future__ import annotations

import os

from cdi_hooks.linux import syscalls

# The source of every mount that we make.
OUR_SOURCE = "cdi-hooks"


def descriptor_field(fd: int, name: str) -> int:
    with open(f"/proc/self/fdinfo/{fd}", "rb", buffering=0) as file:
        return int(file.read(512).partition(f"\n{name}:".encode())[2].split()[0])


def mount_id(fd: int) -> int:
    return descriptor_field(fd, "mnt_id")


def process_folder(pid: int) -> str | None:
    """At createContainer a hook has the container's PIDs but the host's /proc, so translate."""
    try:
        fd = syscalls.pidfd_open(pid)
    except OSError:
        return None
    try:
        return f"/proc/{descriptor_field(fd, 'Pid')}"
    finally:
        os.close(fd)


class MountInfo:
    def __init__(self, line: bytes) -> None:
        ours, _, file_system = line.partition(b" - ")
        fields = ours.split(b" ")
        self.id, self.parent = int(fields[0]), int(fields[1])
        self._escaped_point = fields[4]
        self.is_shared = any(field.startswith(b"shared:") for field in fields[6:])
        self.type, source = map(os.fsdecode, file_system.split(b" ")[:2])
        self.is_ours = source == OUR_SOURCE

    @property
    def point(self) -> str:
        first, *rest = self._escaped_point.split(b"\\")
        return os.fsdecode(first + b"".join(bytes([int(p[:3], 8)]) + p[3:] for p in rest))


class Namespace:
    """`with namespace:` runs a few system calls in it. Import nothing there."""

    def __init__(self, process: str = "/proc/self") -> None:
        self.process = process
        self.fd = os.open(f"{process}/ns/mnt", os.O_RDONLY)
        self.is_current = self._is_that_of("/proc/self")
        self._way_back: list[int] = []

    def _is_that_of(self, process: str) -> bool:
        return os.path.samestat(os.fstat(self.fd), os.stat(f"{process}/ns/mnt"))

    def is_the_hosts(self) -> bool:
        try:
            return self._is_that_of("/proc/1")
        except OSError:
            return False  # We may not look, so we are in a user namespace.

    def _lines(self) -> list[bytes]:
        with open(f"{self.process}/mountinfo", "rb") as file:
            return file.read().split(b"\n")[:-1]

    def mounts(self) -> list[MountInfo]:
        return [MountInfo(line) for line in self._lines()]

    def mount_of(self, fd: int) -> MountInfo | None:
        start = b"%d " % mount_id(fd)
        return next((MountInfo(line) for line in self._lines() if line.startswith(start)), None)

    def __enter__(self) -> None:
        if not self.is_current:
            way_back = [os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)]
            syscalls.join_mount_namespace(self.fd)
            self._way_back = way_back

    def __exit__(self, *_: object) -> None:
        if self._way_back:
            namespace, root = self._way_back
            self._way_back = []
            syscalls.join_mount_namespace(namespace)
            os.fchdir(root)
            os.chroot(".")
            os.close(namespace)
            os.close(root)
