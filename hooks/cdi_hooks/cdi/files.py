"""Reading and replacing files that engines may read at any moment."""

import contextlib
import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator

from cdi_hooks.errors import HookError

# Above what the parser takes, so that it is the parser that names the limit.
_MAX_BYTES = 16 << 20


def read_regular(path: str) -> bytes:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    with open(path, "rb") as file:
        return file.read(_MAX_BYTES)


def read_if_present(path: str) -> bytes | None:
    try:
        return read_regular(path)
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """The lock is on the folder itself: a lock file would wake whatever watches it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def replace(path: str, data: bytes, *, like: str = "", expected: bytes | None = None) -> bool:
    """Atomically, through links, and only if `data` is new; says whether it was.

    Mode and owner are those of `like`, or of the old file. With `expected`, a file that
    someone else has changed to anything else is left to them.
    """
    path = os.path.realpath(path)
    if read_if_present(path) == data:
        return False
    try:
        _write_beside_and_rename(path, data, like or path, expected)
    except OSError as error:
        remedy = "check the folder, your permissions and the free space"
        raise HookError(f"cannot write {path}: {error.strerror}", remedy) from None
    return True


def _write_beside_and_rename(path: str, data: bytes, like: str, expected: bytes | None) -> None:
    descriptor, temporary = tempfile.mkstemp(".tmp", ".cdi-hooks-", os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            model = os.stat(like) if os.path.exists(like) else None
            if model:
                # Whoever may not give a file away keeps it, as with any editor.
                with contextlib.suppress(PermissionError):
                    os.fchown(descriptor, model.st_uid, model.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(model.st_mode) if model else 0o644)
            os.fsync(descriptor)
        if expected is not None and read_if_present(path) != expected:
            raise HookError(f"{path} changed meanwhile, and was left as it is", "try again")
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
