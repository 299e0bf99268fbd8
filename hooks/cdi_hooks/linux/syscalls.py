"""csrc/syscalls.h, in the manner of the os module."""

import _thread
import errno
import os
import time

from cdi_hooks.errors import HookError
from cdi_hooks.linux._syscalls import ffi, lib

NO_MOUNTS, NO_LINKS = 0x01, 0x04  # RESOLVE_NO_XDEV and RESOLVE_NO_SYMLINKS
_LINKS_WORTH_A_THREAD = 400


def _checked(result: int, subject: str | None = None) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno), subject)
    return result


def open_in_root(root: int, path: str, flags: int, restrictions: int = 0) -> int:
    fd = lib.open_in_root(root, os.fsencode(path), flags, restrictions)
    if fd < 0 and ffi.errno == errno.ENOSYS:
        raise HookError("the openat2 system call is missing", "use Linux 5.6 or later")
    return _checked(fd, path)


def lock(fd: int, patience: float) -> bool:
    """Take an exclusive flock, which lasts until `fd` is closed. False if time ran out."""
    deadline = time.monotonic() + patience
    while not lib.try_lock(fd):
        if ffi.errno != errno.EWOULDBLOCK:
            raise OSError(ffi.errno, os.strerror(ffi.errno))
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def name_matches(pattern: str, name: str) -> bool:
    return lib.name_matches(os.fsencode(pattern), os.fsencode(name))


def pidfd_open(pid: int) -> int:
    return _checked(lib.open_process(pid))


def join_mount_namespace(fd: int) -> None:
    _checked(lib.join_mount_namespace(fd))


def mount(source: str, target: str, kind: str, flags: int, options: str) -> None:
    texts = [os.fsencode(text) for text in (source, target, kind, options)]
    _checked(lib.call_mount(texts[0], texts[1], texts[2], flags, texts[3]))


def new_tmpfs(source: str) -> int:
    return _checked(lib.new_tmpfs(os.fsencode(source)))


def clone_mount(fd: int) -> int:
    return _checked(lib.clone_mount(fd))


def attach_mount(detached: int, place: int) -> None:
    _checked(lib.attach_mount(detached, place, b""))


def detach_mount(path: str) -> None:
    _checked(lib.detach_mount(os.fsencode(path)))


def _read_links(folder: int, names: list[str]) -> list[str]:
    targets = ffi.new("char[]", 256 * len(names))
    used = lib.read_links(folder, os.fsencode("\0".join(names)), len(names), targets)
    return os.fsdecode(ffi.unpack(targets, used)).split("\0")[:-1]


def read_links(folder: int, names: list[str]) -> list[str]:
    """Each link's target, or "". On a fresh overlay this is most of a large image's cost."""
    if len(names) < _LINKS_WORTH_A_THREAD:
        return _read_links(folder, names)
    half, busy, second = len(names) // 2, _thread.allocate_lock(), list[str]()

    def read_second_half() -> None:
        try:
            second.extend(_read_links(folder, names[half:]))
        finally:
            busy.release()

    busy.acquire()
    try:
        _thread.start_new_thread(read_second_half, ())
    except RuntimeError:  # The container's limit on tasks applies to its hooks.
        read_second_half()
    first = _read_links(folder, names[:half])
    with busy:
        return first + second
