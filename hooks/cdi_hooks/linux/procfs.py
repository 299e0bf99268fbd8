"""What /proc says of the processes that resctrl places. A pid is as /proc numbers it."""

from __future__ import annotations

import os

GONE = (FileNotFoundError, ProcessLookupError)


def read_file(path: str) -> bytes:
    """Half the cost of open().read(), which counts over thousands of small kernel files."""
    fd = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while chunk := os.read(fd, 1 << 16):
            data += chunk
        return data
    finally:
        os.close(fd)


def own_pid() -> int:
    return int(os.readlink("/proc/self"))


def _stat_fields(pid: int) -> list[bytes]:
    """From the third on. The second is a name that may hold anything."""
    return read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 20)


def parent(pid: int) -> int:
    return int(_stat_fields(pid)[1])


def start_time(pid: int) -> int | None:
    """In clock ticks since boot, which tells a process from a later one. None once it has ended."""
    try:
        fields = _stat_fields(pid)
    except GONE:
        return None
    # A leader that has ended shows as a zombie while its other threads run on.
    has_ended = fields[0] in b"ZX" and int(fields[17]) <= 1
    return None if has_ended else int(fields[19])


def clock_offset() -> int:
    """The ticks that our time namespace adds to every start time."""
    try:
        seconds, nanoseconds = read_file("/proc/self/timens_offsets").split()[-2:]
    except FileNotFoundError:
        return 0
    return (int(seconds) * 10**9 + int(nanoseconds)) * os.sysconf("SC_CLK_TCK") // 10**9


def threads(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except GONE:
        return []


def numbers(tid: int) -> list[int]:
    """A task's id in each PID namespace, from that of /proc inwards. Empty once it has ended."""
    try:
        status = read_file(f"/proc/{tid}/status")
    except GONE:
        return []
    return list(map(int, status.partition(b"\nNSpid:")[2].partition(b"\n")[0].split())) or [tid]


def mount_namespace(pid: int) -> bytes:
    """A mount's id belongs to one namespace, and unlike ns/mnt needs no right to trace."""
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        return table.readline().partition(b" ")[0]


def is_in_user_namespace() -> bool:
    try:
        return read_file("/proc/self/uid_map").split() != [b"0", b"0", b"4294967295"]
    except FileNotFoundError:
        return False
