"""The launcher looks up the image's libraries while Python starts, and nothing else.

Reading a symlink sets its access time, which shows what was looked up. No hook reads that link.
"""

import os
import shutil
import subprocess

import psutil
import pytest

from tests.frame.installation import STATE, Installation
from tests.support.downloads import Unavailable, tool
from tests.support.trees import CDI_HOOK, MULTIARCH, run

CALL = ("create-symlinks", "--link=target::/made")
BAD_STATE = 2  # STATE names no real bundle, so Python ends with this status and reads nothing.


@pytest.fixture(autouse=True)
def two_cpus():
    if len(os.sched_getaffinity(0)) < 2:
        raise Unavailable("prefetching needs a second CPU")


@pytest.fixture(autouse=True)
def load(image, tmp_path):
    """A stand-in for /proc/loadavg, so that other work on this machine changes no result.

    `image` has put this process in a private mount namespace.
    """
    stand_in = tmp_path / "loadavg"
    stand_in.write_text("9.00 9.00 9.00 1/135 23937\n")
    run("mount", "--bind", stand_in, "/proc/loadavg")
    yield stand_in
    run("umount", "/proc/loadavg")


@pytest.fixture
def root(image):
    """An overlay with no library directory."""
    for directory in (MULTIARCH, "/usr/lib64"):
        shutil.rmtree(image / directory, ignore_errors=True)
    return image


def unread_link(tree, directory):
    tree.link(f"{directory}/libmarker.so.1", "libmarker.so.1.0")
    link = tree / f"{directory}/libmarker.so.1"
    os.utime(link, (0, 0), follow_symlinks=False)
    return link


def was_read(link):
    return link.lstat().st_atime != 0


def call_in(directory, *args, prefix=(), status=BAD_STATE):
    run(*prefix, CDI_HOOK, *args, cwd=directory.path, input=STATE, status=status)


def with_stand_in_python(tmp_path, script):
    node = Installation(tmp_path / "prefix")
    node.write("bin/python", f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n", 0o755)
    return node


@pytest.mark.parametrize("has_fallback", [False, True])
def test_runc_starts_it_where_it_finds_the_libraries(image, tmp_path, has_fallback):
    """The stand-in for Python waits for the lookup, so the two must run side by side."""
    link = unread_link(image, MULTIARCH)
    wait = f'for _ in $(seq 3000); do [ "$(stat -c %X {link})" = 0 ] || break; sleep 0.01; done'
    node = with_stand_in_python(tmp_path, f"{wait}; stat -c %X {link} >{tmp_path}/seen")
    if has_fallback:
        node.install_nvidias()
    image.add_hook(*CALL)
    node.use_in(image)
    image.start("true")
    assert int((tmp_path / "seen").read_text()) != 0


@pytest.mark.parametrize("directory", [MULTIARCH, "/usr/lib64"])
@pytest.mark.parametrize("call", [CALL, ("update-ldcache",), ("run", "noop", "--then", *CALL)])
def test_debians_and_red_hats_directories_are_read(root, directory, call):
    link = unread_link(root, directory)
    call_in(root, *call)
    assert was_read(link)


@pytest.mark.parametrize("is_relative", [False, True])
def test_no_link_leads_it_out_of_the_root(root, host, is_relative):
    link = unread_link(host, "/lib")
    target = os.path.relpath(link.parent, root / "/usr") if is_relative else link.parent
    root.link("/usr/lib64", target)
    call_in(root, *CALL)
    assert not was_read(link)


def test_it_enters_no_volume(root, host):
    link = unread_link(host, "/lib")
    (root / "/usr/lib64").mkdir()
    run("mount", "--bind", link.parent, root / "/usr/lib64")
    call_in(root, *CALL)
    assert not was_read(link)


def test_a_fifo_in_the_directorys_place_does_not_block_it(root):
    os.mkfifo(root / MULTIARCH)
    link = unread_link(root, "/usr/lib64")
    call_in(root, *CALL)
    assert was_read(link)


def test_it_does_nothing_where_it_cannot_help(root, host):
    link = unread_link(root, MULTIARCH)
    call_in(root, "chmod", "--mode=755", "--path=/dev/dri")
    call_in(root, *CALL, "--help", status=0)
    one_cpu = (tool("taskset"), "--cpu-list", min(os.sched_getaffinity(0)))
    call_in(root, *CALL, prefix=one_cpu)
    assert not was_read(link)

    run("mount", "-t", "tmpfs", "none", host.path)
    try:
        outside_an_overlay = unread_link(host, MULTIARCH)
        call_in(host, *CALL)
        assert not was_read(outside_an_overlay)
    finally:
        run("umount", host.path)


@pytest.mark.parametrize("waiting", [0, 1])
def test_it_takes_no_cpu_from_waiting_tasks(root, load, waiting):
    link = unread_link(root, MULTIARCH)
    load.write_text(f"0.00 0.00 0.00 {os.cpu_count() + waiting}/135 23937\n")
    call_in(root, *CALL)
    assert was_read(link) == (not waiting)


def test_python_ends_when_the_runtime_kills_the_launcher(image, tmp_path):
    node = with_stand_in_python(tmp_path, "echo $$; exec sleep 600")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([node.launcher, *CALL], cwd=image.path, **pipes) as launcher:
        python = psutil.Process(int(launcher.stdout.readline()))
        assert python.ppid() == launcher.pid
        launcher.kill()
        # The pipe ends only when no process has it open any more.
        assert launcher.communicate(timeout=60)[0] == b""
