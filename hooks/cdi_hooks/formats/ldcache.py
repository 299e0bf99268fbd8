"""glibc's ld.so.cache, little-endian.

All three formats are read. The new one is written: every loader since glibc 2.2 takes it.
"""

from struct import Struct, pack
from struct import error as StructError

from cdi_hooks.errors import FormatError
from cdi_hooks.formats import elf

ABI_MASK = 0xFF00
ABI_NAMES = {0x0000: "i386", 0x0300: "x86-64", 0x0800: "x32", 0x0A00: "aarch64"}
MAX_PATH_BYTES = 4096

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
    if table_end > len(data):
        raise FormatError("it is truncated")
    strings = data[table_end:]
    return [
        Entry(_string(strings, name), _string(strings, path), flags)
        for flags, name, path in _OLD_ENTRY.iter_unpack(data[_OLD_HEADER.size : table_end])
    ]


def _parse_new(data: bytes) -> list[Entry]:
    if not data.startswith(_MAGIC):
        raise FormatError("it is not an ld.so.cache")
    _, count, _, byte_order, _ = _HEADER.unpack_from(data)
    if byte_order & 3 not in (0, _LITTLE_ENDIAN):
        raise FormatError("it has the wrong byte order")
    table_end = _HEADER.size + count * _ENTRY.size
    if table_end > len(data):
        raise FormatError("it is truncated")
    entries = []
    for flags, name, path, os_version, hwcap in _ENTRY.iter_unpack(data[_HEADER.size : table_end]):
        if hwcap & _NAMED_HWCAPS:
            hwcap &= ~_INDEX_MASK
        entries.append(Entry(_string(data, name), _string(data, path), flags, hwcap, os_version))
    return entries


def _string(data: bytes, offset: int) -> str:
    end = data.find(0, offset, offset + MAX_PATH_BYTES)
    if end < 0:
        raise FormatError("a name in it has no end")
    return data[offset:end].decode("utf-8", "surrogateescape")


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def serialize(entries: list[Entry], signed_chars: bool = True) -> bytes:
    """Entries of one name and ABI keep the order given, which is their precedence."""
    entries = sorted(
        entries, key=lambda e: (sort_key(e.name, signed_chars), e.flags & ABI_MASK), reverse=True
    )
    base = _HEADER.size + len(entries) * _ENTRY.size
    table, strings = bytearray(), bytearray()

    def add_string(text: str) -> int:
        offset = base + len(strings)
        strings.extend(_encode(text) + b"\0")
        return offset

    hwcaps = sorted({e.hwcaps_name for e in entries if e.hwcap & _NAMED_HWCAPS}, key=_encode)
    hwcaps_index = {name: index for index, name in enumerate(hwcaps)}
    for entry in entries:
        hwcap = entry.hwcap
        if hwcap & _NAMED_HWCAPS:
            hwcap |= hwcaps_index[entry.hwcaps_name]
        name, path = add_string(entry.name), add_string(entry.path)
        table += _ENTRY.pack(entry.flags, name, path, entry.os_version, hwcap)

    sections = {_HWCAPS_SECTION: b"".join(pack("<I", add_string(name)) for name in hwcaps)}
    sections[_GENERATOR_SECTION] = b"cdi-hooks"
    strings.extend(bytes(-len(strings) % 4))
    extension_offset = base + len(strings)
    header = _HEADER.pack(_MAGIC, len(entries), len(strings), _LITTLE_ENDIAN, extension_offset)
    return header + table + strings + _extension(sections, extension_offset)


def _extension(sections: dict[int, bytes], start: int) -> bytes:
    directory = pack("<II", _EXTENSION_MAGIC, len(sections))
    offset = start + len(directory) + 16 * len(sections)
    for tag, body in sections.items():
        directory += pack("<IIII", tag, 0, offset, len(body))
        offset += len(body)
    return directory + b"".join(sections.values())
