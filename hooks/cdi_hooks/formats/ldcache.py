"""glibc's ld.so.cache, little-endian.

All three formats are read. The new one is written: every loader since glibc 2.2 takes it.
"""

from struct import Struct, pack
from struct import error as StructError

from cdi_hooks.errors import FormatError, HookError
from cdi_hooks.formats import elf

ABI_MASK = 0xFF00
ABI_NAMES = {0x0000: "i386", 0x0300: "x86-64", 0x0800: "x32", 0x0A00: "aarch64"}
MAX_NAME_BYTES, MAX_PATH_BYTES = 256, 4096
MAX_ENTRIES = 200_000
MAX_TEXT_BYTES = 32 << 20  # Entries may share a string, so a small file can stand for a lot.

_PLAIN_ELF, _LIBC6 = 1, 3
_ABI_BY_MACHINE = {
    (elf.EM_386, False): 0x0000,
    (elf.EM_X86_64, True): 0x0300,
    (elf.EM_X86_64, False): 0x0800,
    (elf.EM_AARCH64, True): 0x0A00,
}

_OLD_MAGIC, _MAGIC = b"ld.so-1.7.0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _OLD_ENTRY = Struct("<12xI"), Struct("<iII")
_HEADER, _ENTRY = Struct("<20sIIB3xI12x"), Struct("<iIIIQ")
_LITTLE_ENDIAN = 2
_EXTENSION_MAGIC, _GENERATOR_SECTION, _HWCAPS_SECTION = 0xEAA42174, 0, 1
_NAMED_HWCAPS, _INDEX_MASK = 1 << 62, 0xFFFFFFFF


class Entry:
    """`hwcap` is the file's own field, less the index into its table of glibc-hwcaps names."""

    __slots__ = ("name", "path", "flags", "hwcap", "os_version")

    def __init__(self, name: str, path: str, flags: int, hwcap: int = 0, os_version: int = 0):
        self.name = name
        self.path = path
        self.flags = flags
        self.hwcap = hwcap
        self.os_version = os_version

    @property
    def hwcaps_name(self) -> str:
        """For example x86-64-v3, which is the folder that the file is in; usually empty."""
        if not self.hwcap & _NAMED_HWCAPS:
            return ""
        return self.path.rpartition("/")[0].rpartition("/")[2]


def named_hwcap(isa_level: int) -> int:
    """The `hwcap` of a library in a glibc-hwcaps folder."""
    return _NAMED_HWCAPS | isa_level << 32


def flags_for(library: elf.SharedLibrary) -> int:
    abi = _ABI_BY_MACHINE.get((library.machine, library.is_64_bit))
    if abi is None:
        raise FormatError("it is for another architecture")
    if library.machine == elf.EM_386 and {"libc.so.6", "libm.so.6"}.isdisjoint(library.needed()):
        return _PLAIN_ELF
    return abi | _LIBC6


def _ranks(characters: bytes) -> bytes:
    others = characters.translate(None, b"0123456789")
    return bytes.maketrans(others, bytes(range(len(others))))


_UNSIGNED_RANKS = _ranks(bytes(range(256)))
_SIGNED_RANKS = _ranks(bytes(range(128, 256)) + bytes(range(128)))
_DIGITS_AND_BLANKS = b" " * 48 + b"0123456789" + b" " * 198


def sort_key(name: str, signed_chars: bool = True) -> bytes:
    """The order that the loader's binary search assumes.

    A run of digits is a C int and beats any other character. Other characters compare as
    C chars, which are signed on x86 and unsigned on Arm.
    """
    ranks = _SIGNED_RANKS if signed_chars else _UNSIGNED_RANKS
    rest, key = _encode(name) + b"\0", b""
    for digits in rest.translate(_DIGITS_AND_BLANKS).split():
        text, _, rest = rest.partition(digits)
        number = (int(digits[-32:]) + (1 << 31)) & 0xFFFFFFFF
        key += text.translate(ranks) + b"\xff" + number.to_bytes(4, "big")
    return key + rest.translate(ranks)


def parse(data: bytes) -> list[Entry]:
    try:
        start = 0
        if data.startswith(_OLD_MAGIC):
            end = _OLD_HEADER.size + _OLD_HEADER.unpack_from(data)[0] * _OLD_ENTRY.size
            start = end + -end % 8
            if not data.startswith(_MAGIC, start):
                return _parse_old(data, end)
        return _parse_new(data[start:])
    except (StructError, IndexError):
        raise FormatError("it is truncated") from None


def _parse_old(data: bytes, table_end: int) -> list[Entry]:
    _check_table(data, table_end, (table_end - _OLD_HEADER.size) // _OLD_ENTRY.size)
    rows = _OLD_ENTRY.iter_unpack(data[_OLD_HEADER.size : table_end])
    return _entries([(*row, 0, 0) for row in rows], data[table_end:])


def _parse_new(data: bytes) -> list[Entry]:
    if not data.startswith(_MAGIC):
        raise FormatError("it is not an ld.so.cache")
    _, count, _, byte_order, _ = _HEADER.unpack_from(data)
    if byte_order & 3 not in (0, _LITTLE_ENDIAN):
        raise FormatError("it has the wrong byte order")
    table_end = _HEADER.size + count * _ENTRY.size
    _check_table(data, table_end, count)
    return _entries(list(_ENTRY.iter_unpack(data[_HEADER.size : table_end])), data)


def _too_large(excess: str) -> HookError:
    return HookError(
        f"ld.so.cache has over {excess}", "run ldconfig in the image, on fewer folders"
    )


def _check_table(data: bytes, table_end: int, count: int) -> None:
    if table_end > len(data):
        raise FormatError("it is truncated")
    if count > MAX_ENTRIES:
        raise _too_large(f"{MAX_ENTRIES} entries")


def _entries(rows: list[tuple[int, ...]], strings: bytes) -> list[Entry]:
    # Latin-1 keeps the offsets, so the whole table is decoded at once.
    text = strings.decode("latin-1")
    end = text.index
    try:
        if len(rows) * MAX_PATH_BYTES > 2 * MAX_TEXT_BYTES:
            lengths = (end("\0", row[2], row[2] + MAX_PATH_BYTES) - row[2] for row in rows)
            if sum(lengths) > MAX_TEXT_BYTES:
                raise _too_large(f"{MAX_TEXT_BYTES} bytes of paths")
        entries = [
            Entry(
                text[name : end("\0", name, name + MAX_NAME_BYTES)],
                text[path : end("\0", path, path + MAX_PATH_BYTES)],
                flags,
                hwcap & ~_INDEX_MASK if hwcap & _NAMED_HWCAPS else hwcap,
                os_version,
            )
            for flags, name, path, os_version, hwcap in rows
        ]
    except ValueError:
        raise FormatError("a name in it has no end") from None
    for entry in [e for e in entries if not (e.path.isascii() and e.name.isascii())]:
        entry.name, entry.path = _recode(entry.name), _recode(entry.path)
    return entries


def _recode(latin_1: str) -> str:
    return latin_1.encode("latin-1").decode("utf-8", "surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def in_order(ordered: list[Entry], more: list[Entry], signed_chars: bool = True) -> list[Entry]:
    """Both lists in the loader's order; `ordered` should be in it already.

    Entries of one name and ABI keep the order given, which is their precedence.
    """

    keys: dict[Entry, tuple[bytes, int]] = {}

    def key(entry: Entry) -> tuple[bytes, int]:
        if entry not in keys:
            keys[entry] = sort_key(entry.name, signed_chars), entry.flags & ABI_MASK
        return keys[entry]

    def position(entries: list[Entry], entry: Entry) -> int:
        low, high, wanted = 0, len(entries), key(entry)
        while low < high:
            middle = (low + high - 1) // 2  # as the loader halves
            found = key(entries[middle])
            if found == wanted:
                return middle
            low, high = (middle + 1, high) if found > wanted else (low, middle)
        return low

    # Inserting a few takes far fewer keys than sorting all.
    if len(more) * 2 * len(ordered).bit_length() < len(ordered):
        entries = list(ordered)
        more = sorted(more, key=key, reverse=True)
        for index, entry in reversed([(position(ordered, entry), entry) for entry in more]):
            entries.insert(index, entry)
        # A damaged order could hide the new entries from the loader.
        found = [min(position(entries, entry), len(entries) - 1) for entry in more]
        if [entries[index].name for index in found] == [entry.name for entry in more]:
            return entries
    return sorted(ordered + more, key=key, reverse=True)


def serialize(entries: list[Entry]) -> bytes:
    """They must be `in_order`."""
    hwcaps = sorted({e.hwcaps_name for e in entries if e.hwcap & _NAMED_HWCAPS}, key=_encode)
    hwcaps_index = {name: index for index, name in enumerate(hwcaps)}
    offset = base = _HEADER.size + len(entries) * _ENTRY.size
    rows, texts, row = [], [], _ENTRY.pack
    for entry in entries:
        name, path, hwcap, start = entry.name, entry.path, entry.hwcap, offset
        if hwcap & _NAMED_HWCAPS:
            hwcap |= hwcaps_index[entry.hwcaps_name]
        # A name is usually the end of its path, and then needs no string of its own.
        text = path if path.endswith(name) else f"{path}\0{name}"
        texts.append(text)
        if text.isascii():
            offset += len(text) + 1
            rows.append(row(entry.flags, offset - 1 - len(name), start, entry.os_version, hwcap))
        else:
            offset += len(_encode(text)) + 1
            name_at = offset - 1 - len(_encode(name))
            rows.append(row(entry.flags, name_at, start, entry.os_version, hwcap))

    hwcaps_table = b""
    for name in hwcaps:
        hwcaps_table += pack("<I", offset)
        offset += len(_encode(name)) + 1
    strings = _encode("\0".join([*texts, *hwcaps, ""]))
    strings += bytes(-len(strings) % 4)
    extension_offset = base + len(strings)
    header = _HEADER.pack(_MAGIC, len(entries), len(strings), _LITTLE_ENDIAN, extension_offset)
    sections = {_HWCAPS_SECTION: hwcaps_table, _GENERATOR_SECTION: b"cdi-hooks"}
    return b"".join([header, *rows, strings, _extension(sections, extension_offset)])


def _extension(sections: dict[int, bytes], start: int) -> bytes:
    directory = pack("<II", _EXTENSION_MAGIC, len(sections))
    offset = start + len(directory) + 16 * len(sections)
    for tag, body in sections.items():
        directory += pack("<IIII", tag, 0, offset, len(body))
        offset += len(body)
    return directory + b"".join(sections.values())
