"""Root keeps every access inside the container's tree."""

import os

import pytest

from cdi_hooks.errors import HookError
from cdi_hooks.linux.editor import Editor
from cdi_hooks.linux.root import Root


@pytest.fixture
def root(tree):
    with Root(str(tree.path)) as root:
        yield root


@pytest.mark.parametrize("climb", ["", "../" * 20])
def test_links_resolve_as_in_the_container(tree, host, root, climb):
    host.write("secret", "outside")
    before = host.snapshot()
    tree.link("/door", f"{climb}{host.path}")
    assert root.read("/door/secret", 100) is None
    Editor(root).write("/door/secret", b"inside")
    assert (tree / host.path / "secret").read_text() == "inside"
    Editor(root).remove("/door/secret")
    assert root.names_in("/door") == []
    assert host.snapshot() == before


def test_magic_links_are_not_followed(host):
    host.write("secret", "outside")
    with Root("/proc/self") as proc:
        assert proc.read(f"/root{host.path}/secret", 100) is None


def test_special_files_and_loops_are_not_opened(tree, root):
    os.mkfifo(tree / "fifo")
    tree.link("/loop", "loop")
    assert [root.read(path, 100) for path in ("/fifo", "/loop", "/etc")] == [None] * 3
    assert root.open_folder("/fifo") is None


def test_writing_replaces_a_link_and_spares_what_it_led_to(tree, host, root):
    secret = host.write("secret", "outside")
    os.link(secret, tree / "hard")
    tree.link("/soft", "hard")
    Editor(root).write("/soft", b"new")
    Editor(root).write("/hard", b"new")
    assert secret.read_text() == "outside"
    assert not (tree / "soft").is_symlink()


def test_a_killed_runs_leftover_is_removed(tree, root):
    tree.link("/etc/.cdi-hooks.tmp", "/etc/ld.so.conf")
    Editor(root).write("/etc/file", b"new")
    assert root.names_in("/etc") == ["file", "ld.so.conf", "ld.so.conf.d"]


def test_reading_is_bounded(tree, root):
    tree.write("/big", "12345")
    assert root.read("/big", 5) == b"12345"
    with pytest.raises(HookError, match="over 4 bytes"):
        root.read("/big", 4)
