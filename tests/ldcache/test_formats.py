"""The ELF reader against pyelftools, and damaged input for it and the cache's parser."""

import contextlib

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from cdi_hooks.errors import FormatError
from cdi_hooks.formats import elf, ldcache
from tests.support import compiled, nvidia
from tests.support.downloads import minbase
from tests.support.trees import MULTIARCH


def read_library(data):
    return elf.SharedLibrary(lambda length, offset: data[offset : offset + length], len(data))


def test_agrees_with_pyelftools_on_real_libraries():
    paths = [p for p in (minbase() / MULTIARCH[1:]).glob("lib*.so*") if not p.is_symlink()]
    assert len(paths) > 60
    for path in [*paths, nvidia.libcuda(535), nvidia.libcuda(595)]:
        ours = read_library(path.read_bytes())
        with open(path, "rb") as file:
            dynamic = next(ELFFile(file).iter_segments("PT_DYNAMIC"))
            assert [ours.soname] == [tag.soname for tag in dynamic.iter_tags("DT_SONAME")]
            assert ours.needed() == [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]


def damaged(data, changes):
    data = bytearray(data)
    for offset, value in changes:
        data[offset % len(data)] = value
    return bytes(data)


_changes = st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=8)


@given(_changes)
def test_a_damaged_library_is_read_or_refused(changes):
    data = compiled.stand_in_libcuda(12090, note="{}")
    with contextlib.suppress(FormatError):
        library = read_library(damaged(data, changes))
        assert len(library.note(b"NVIDIA Corporation") or b"") <= elf.MAX_TABLE_BYTES
        assert 0 <= library.x86_isa_level() < 32


@given(_changes)
def test_a_damaged_cache_is_refused_or_survives_a_round_trip(changes):
    def fields(entries):
        return sorted((e.name, e.path, e.flags, e.hwcap, e.os_version) for e in entries)

    try:
        entries = ldcache.parse(damaged((minbase() / "etc/ld.so.cache").read_bytes(), changes))
    except FormatError:
        return
    assert fields(ldcache.parse(ldcache.serialize(entries))) == fields(entries)


@pytest.mark.parametrize("data", [b"", b"ld.so-1.7.0", b"glibc-ld.so.cache1.1", b"\xff" * 99])
def test_not_a_cache(data):
    with pytest.raises(FormatError):
        ldcache.parse(data)
