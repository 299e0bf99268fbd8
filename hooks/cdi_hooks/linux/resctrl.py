"""The resctrl mount: what the hardware offers, and its groups, schemata and tasks.

A group is named by its path below the mount: "" is the default group, "BE" a control group, and
"BE/mon_groups/x" a monitoring group.
"""

from __future__ import annotations

import errno
import os

from cdi_hooks.errors import FormatError, HookError
from cdi_hooks.formats import schemata
from cdi_hooks.formats.schemata import Schemata
from cdi_hooks.linux import syscalls
from cdi_hooks.linux.procfs import read_file

DEFAULT_PATH = "/sys/fs/resctrl"
KERNEL_FOLDERS = ("info", "mon_data", "mon_groups")
LOCK_PATIENCE = 10.0

PERCENT, MBPS, AMD_EIGHTHS = "percent", "MBps", "eighths of a GB/s"
UNLIMITED_MBPS = (1 << 32) - 1
_SMALLEST_AMD_MAXIMUM = 2048


class Cache:
    def __init__(self, ids: list[int], ways: int, min_ways: int, allows_gaps: bool) -> None:
        self.ids = ids
        self.ways = ways
        self.min_ways = min_ways
        self.allows_gaps = allows_gaps


class Bandwidth:
    def __init__(self, ids: list[int], unit: str, minimum: int, step: int, maximum: int) -> None:
        self.ids = ids
        self.unit = unit
        self.minimum = minimum
        self.step = step
        self.maximum = maximum


class Hardware:
    def __init__(self, caches: dict[str, Cache], bandwidth: Bandwidth | None) -> None:
        self.caches = caches  # By resource: L3, or L3CODE and L3DATA; L2 likewise.
        self.bandwidth = bandwidth

    def note_maximum(self, seen: int) -> None:
        """No file gives AMD's maximum. It is a power of two, and a new group starts with it."""
        if self.bandwidth and self.bandwidth.unit == AMD_EIGHTHS:
            self.bandwidth.maximum = max(self.bandwidth.maximum, 1 << (seen - 1).bit_length())


def _mount_table_entry() -> tuple[str, list[str]]:
    """Where resctrl is mounted and with which options, which all its mounts share."""
    with open("/proc/self/mounts", "rb") as table:
        for line in table:
            if b" resctrl " in line and (fields := line.split(b" "))[2] == b"resctrl":
                return os.fsdecode(fields[1].replace(rb"\040", b" ")), fields[3].decode().split(",")
    return "", []


class Mount:
    def __init__(self, path: str = "") -> None:
        if path and not os.path.isdir(f"{path}/info"):
            raise HookError(f"{path} is not a resctrl mount", "give --mount a folder with info/")
        if not path:
            path = (
                DEFAULT_PATH if os.path.isdir(f"{DEFAULT_PATH}/info") else _mount_table_entry()[0]
            )
        if not path and os.path.isdir(DEFAULT_PATH):
            remedy = f"run 'mount -t resctrl resctrl {DEFAULT_PATH}'"
            raise HookError("resctrl is not mounted", remedy)
        if not path:
            remedy = "it needs a CPU with Intel RDT or AMD PQoS, which virtual machines seldom show"
            raise HookError("this machine has no resctrl", remedy)
        self.path = path
        self.device = os.stat(path).st_dev

    def lock(self) -> int:
        """The lock that resctrl's users agree on. It lasts until the descriptor is closed."""
        fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        if not syscalls.lock(fd, LOCK_PATIENCE):
            os.close(fd)
            cause = f"another program has held the lock on {self.path} for {LOCK_PATIENCE:g} s"
            raise HookError(cause, "'lslocks' names it")
        return fd

    def _info(self, name: str, base: int = 10) -> int:
        """0 if this kernel or CPU lacks the file."""
        try:
            return int(read_file(f"{self.path}/info/{name}"), base)
        except FileNotFoundError:
            return 0
        except ValueError:
            raise HookError(f"{self.path}/info/{name} holds no number", "check --mount") from None

    def hardware(self) -> Hardware:
        default = self.schemata("")
        caches = {}
        for resource in filter(schemata.is_cache, default):
            ways = self._info(f"{resource}/cbm_mask", 16).bit_length()
            min_ways = self._info(f"{resource}/min_cbm_bits")
            # Kernels before 6.7 lack sparse_masks; there only AMD, whose minimum is 0, has gaps.
            allows_gaps = min_ways == 0 or self._info(f"{resource}/sparse_masks") == 1
            caches[resource] = Cache(sorted(default[resource]), ways, min_ways, allows_gaps)
        if "MB" not in default:
            return Hardware(caches, None)
        hardware = Hardware(caches, self._bandwidth(default["MB"]))
        hardware.note_maximum(max(default["MB"].values()))
        return hardware

    def _bandwidth(self, default: dict[int, int]) -> Bandwidth:
        ids, minimum = sorted(default), self._info("MB/min_bandwidth")
        # The kernel drives Intel's throttle only if it is linear, so this is AMD or Hygon.
        if not self._info("MB/delay_linear"):
            return Bandwidth(ids, AMD_EIGHTHS, max(minimum, 1), 1, _SMALLEST_AMD_MAXIMUM)
        if max(default.values()) > 100 or "mba_MBps" in _mount_table_entry()[1]:
            return Bandwidth(ids, MBPS, 1, 1, UNLIMITED_MBPS)
        return Bandwidth(ids, PERCENT, minimum, self._info("MB/bandwidth_gran") or 1, 100)

    def group_limit(self) -> int:
        """How many control groups there can be, beside the default one."""
        counts = [self._info(f"{resource}/num_closids") for resource in self._folders("info")]
        return min(filter(None, counts), default=1) - 1

    def can_monitor(self) -> bool:
        return os.path.isdir(f"{self.path}/mon_groups")

    def _folders(self, below: str) -> list[str]:
        try:
            with os.scandir(f"{self.path}/{below}") as entries:
                return sorted(entry.name for entry in entries if entry.is_dir())
        except FileNotFoundError:
            return []

    def groups(self) -> list[str]:
        return [name for name in self._folders("") if name not in KERNEL_FOLDERS]

    def monitors(self, group: str) -> list[str]:
        below = os.path.join(group, "mon_groups")
        return [f"{below}/{name}" for name in self._folders(below)]

    def inode(self, group: str) -> int | None:
        """None if there is no such group. A group that was made anew has another number."""
        try:
            return os.stat(f"{self.path}/{group}").st_ino
        except FileNotFoundError:
            return None

    def schemata(self, group: str) -> Schemata:
        path = os.path.join(self.path, group, "schemata")
        try:
            return schemata.parse(read_file(path).decode(errors="replace"))
        except FormatError as error:
            raise HookError(f"cannot use {path}: {error}", "check the group's mode") from None

    def tasks(self, group: str) -> set[int]:
        """A control group's include those of its monitoring groups."""
        try:
            return set(map(int, read_file(f"{self.path}/{group}/tasks").split()))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):
                return set()
            raise

    def occupancy(self, group: str) -> int | None:
        """Bytes of L3 that the group fills, over all caches. None if that is not known."""
        below = os.path.join(group, "mon_data")
        caches = [name for name in self._folders(below) if name.startswith("mon_L3_")]
        try:
            sizes = [int(read_file(f"{self.path}/{below}/{x}/llc_occupancy")) for x in caches]
        except (OSError, ValueError):  # The file may say "Unavailable" or "Error".
            return None
        return sum(sizes) if sizes else None

    def make(self, group: str) -> None:
        os.mkdir(f"{self.path}/{group}", 0o755)

    def remove(self, group: str) -> None:
        """Its tasks fall back to the group above."""
        try:
            os.rmdir(f"{self.path}/{group}")
        except FileNotFoundError:
            pass

    def write_schemata(self, group: str, values: Schemata) -> None:
        """In one write, so that the kernel takes all or nothing."""
        fd = os.open(f"{self.path}/{group}/schemata", os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(fd, schemata.render(values).encode())
        finally:
            os.close(fd)

    def add_tasks(self, group: str, tids: list[int]) -> list[int]:
        """Returns those that were still alive. One write each: a list stops at a dead task."""
        moved = []
        fd = os.open(f"{self.path}/{group}/tasks", os.O_WRONLY | os.O_APPEND)
        try:
            for tid in filter(None, tids):  # 0 would move the writer.
                try:
                    os.write(fd, b"%d\n" % tid)
                    moved.append(tid)
                except ProcessLookupError:
                    pass
        finally:
            os.close(fd)
        return moved

    def last_complaint(self) -> str:
        """The kernel's words for the latest refusal. mkdir appends them to older ones."""
        try:
            text = read_file(f"{self.path}/info/last_cmd_status").decode(errors="replace")
        except OSError:
            return ""
        last = text.strip().rpartition("\n")[2]
        return "" if last == "ok" else last
