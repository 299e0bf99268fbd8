"""csrc/syscalls.h, in the manner of the os module."""

import errno
import os
import time

from cdi_hooks.errors import HookError
from cdi_hooks.linux._syscalls import ffi, lib


def open_in_root(root: int, path: str, flags: int, *, cross_mounts: bool = True) -> int:
    fd = lib.open_in_root(root, os.fsencode(path), flags, cross_mounts)
    if fd >= 0:
        return fd
    if ffi.errno == errno.ENOSYS:
        raise HookError("the openat2 system call is missing", "use Linux 5.6 or later")
    raise OSError(ffi.errno, os.strerror(ffi.errno), path)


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
