"""Stand-in libraries that misbehave in the probe. Each reports by the level that it offers."""

import os

import pytest

from tests.support.compiled import compat_note, stand_in_libcuda
from tests.support.containers import COMPAT
from tests.support.trees import CDI_HOOK, run

NOTE = compat_note("12.9", [535])
HEADERS = ("sys/socket.h", "sys/stat.h", "sys/mman.h", "sys/mount.h", "sched.h")

NO_MORE_USER_NAMESPACES = "echo 0 >/proc/sys/user/max_user_namespaces"
PLACES = {
    "root": [],
    "one mapped uid": ["unshare", "-Ur"],
    "no further user namespace": [
        "unshare",
        "-Ur",
        "sh",
        "-c",
        f'{NO_MORE_USER_NAMESPACES}; exec "$@"',
        "-",
    ],
    "no capabilities": ["unshare", "--map-user=1000", "--map-group=1000"],
}


def plan(tree, on_load, place=(), **options):
    library = stand_in_libcuda(12090, "-w", note=NOTE, on_load=on_load, headers=HEADERS)
    tree.write(f"{COMPAT}/libcuda.so.575.57.08", library)
    hook = ("enable-cuda-compat", "--root", tree.path, "--host-driver-version=535.1", "--dry-run")
    return run(*place, CDI_HOOK, *hook, **options).stdout


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "succeeds",
    [
        'open(getenv("CANARY") ?: "CANARY_PATH", O_RDONLY) >= 0',
        'open("/../../..CANARY_PATH", O_RDONLY) >= 0',
        'open("/etc/ld.so.conf", O_RDONLY) >= 0 || open("/proc/self/maps", O_RDONLY) >= 0',
        'open("/new", O_WRONLY | O_CREAT, 0600) >= 0',
        'open("/0", O_WRONLY) >= 0 || open("/0", O_RDONLY | O_TRUNC) >= 0 || !chmod("/0", 0777)',
        "socket(AF_UNIX, SOCK_STREAM, 0) >= 0",
        "fork() >= 0",
        '!chroot("/") || !unshare(CLONE_NEWUSER) || !umount("/0")',
        "malloc(200 << 20) != NULL",
        "mmap(0, 1L << 30, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED",
        "getpid() != 1 || environ[0] != NULL",
        "({ struct stat s; int n = 0; for (int i = 0; i < 999; i++) n += !fstat(i, &s); n != 1; })",
    ],
)
def test_contained(tree, host, place, succeeds):
    # The canary's path is compiled in, so only cases that use it are compiled each time.
    canary = host.write("canary", "secret")
    attempt = f"if ({succeeds.replace('CANARY_PATH', str(canary))}) level = 66060;"
    with open(canary) as inherited:
        env = {**os.environ, "CANARY": str(canary)}
        said = plan(tree, attempt, PLACES[place], pass_fds=[inherited.fileno()], env=env)
    assert "compat loads? yes: it offers CUDA 12.9" in said


@pytest.mark.parametrize(
    "on_load",
    [
        'for (;;) write(3, "version 99990 ", 14);',
        'dprintf(3, "unconfined no sandbox\\n"); _exit(0);',
        "kill(0, SIGKILL);",
    ],
)
def test_a_false_reply_or_a_signal_only_loses(tree, on_load):
    said = plan(tree, on_load, start_new_session=True)
    assert "keep the host's libcuda" in said
    assert len(said) < 2000


def test_with_no_sandbox_the_library_is_not_loaded(tree):
    script = 'echo 0 >/proc/sys/user/max_mnt_namespaces; exec "$@"'
    said = plan(tree, "abort();", ["unshare", "-Ur", "sh", "-c", script, "-"])
    assert "there is no sandbox (cannot make namespaces" in said
    assert f"warning: use {COMPAT}" in said
    assert "rests on its name and ELF note" in said


def test_no_mount_leaks_under_shared_propagation(tree):
    script = 'cat /proc/self/mountinfo >"$0"; "$@"; diff /proc/self/mountinfo "$0"'
    shared = ["sh", "-c", f"mount --make-rshared /; {script}", tree / "before"]
    assert "it offers CUDA 12.9" in plan(tree, "", ["unshare", "-m", *shared])
