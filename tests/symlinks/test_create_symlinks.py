import os

import pytest


def create(tree, *links, **options):
    return tree.hook("create-symlinks", *(f"--link={link}" for link in links), **options)


def test_a_process_inside_sees_the_links(each_runtime):
    links = "../card1::/dev/dri/by-path/pci-0000:01:00.0-card,/usr/bin/env::/lib/new/env"
    each_runtime.add_hook("create-symlinks", "--link", links)
    seen = each_runtime.start("readlink", "/dev/dri/by-path/pci-0000:01:00.0-card", "/lib/new/env")
    assert seen.stdout.split() == ["../card1", "/usr/bin/env"]


@pytest.mark.parametrize("present", ["file", "link", "dangling link", "link to a folder"])
def test_replaces_what_is_there(tree, present):
    if present == "file":
        tree.write("/place", "old")
    else:
        tree.link("/place", {"link": "etc/ld.so.conf", "link to a folder": "etc"}.get(present, "x"))
    create(tree, "new::/place")
    assert os.readlink(tree / "place") == "new"
    assert sorted(os.listdir(tree / "etc")) == ["ld.so.conf", "ld.so.conf.d"]


def test_a_second_run_changes_nothing(tree):
    links = ("overruled::/a/b/link", "target::a/b/link")
    create(tree, *links)
    before = tree.snapshot()
    create(tree, *links)
    assert tree.snapshot() == before
    assert os.readlink(tree / "a/b/link") == "target"


def test_a_link_below_one_that_was_just_replaced(tree):
    tree.link("/old/link", "target")
    tree.link("/current", "old")
    create(tree, "new::/current", "target::/current/link")
    assert os.readlink(tree / "new/link") == "target"


def test_a_folder_in_the_way_stops_everything(tree):
    before = tree.snapshot()
    assert "a folder is there" in create(tree, "a::/fine", "b::/etc", status=1).stderr
    assert tree.snapshot() == before


def test_a_file_as_parent_is_an_error(tree):
    assert "Not a directory" in create(tree, "a::/etc/ld.so.conf/link", status=1).stderr
