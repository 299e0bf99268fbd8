"""A throwaway machine for engines: its own mounts, processes, network, /etc, /run and /var."""

import stat
import subprocess
import sys
import uuid
from pathlib import Path

import cdi_hooks
from tests.support.downloads import CACHE, Unavailable, tool
from tests.support.trees import BIN, Tree, run

USER, USER_ID = "cdi-hooks-test", 61234
WORK = Path("/var/lib/work")

_NAMESPACES = ("--mount", "--net", "--pid")
# The first process reaps orphans, and takes all others with it when its stdin closes.
_INIT = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); "
    "print(flush=True); sys.stdin.read()"
)


class Node:
    """`files` is WORK as the test's own process sees it."""

    # On a hybrid host the node's cgroup2 has no controllers, and a root's runc insists on them.
    WITH_HOST_CGROUPS = ("unshare", "-m", "sh", "-c", 'umount /sys/fs/cgroup && exec "$@"', "-")

    def __init__(self, scratch):
        self._scratch = Tree(scratch)
        self.files = Tree(scratch / str(WORK).lstrip("/"))
        self.cgroup = f"/cdi-hooks-test-{uuid.uuid4().hex[:12]}"
        unshare = [tool("unshare"), *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._holder = subprocess.Popen([*unshare, sys.executable, "-c", _INIT], **pipes)
        if not self._holder.stdout.readline():
            raise Unavailable(f"engines need root: {self._holder.communicate()[1].decode()}")
        self._cover_system_directories()
        self._add_user()
        sources, tests = Path(cdi_hooks.__file__).parent.parent, Path(__file__).parent.parent
        self._reveal(CACHE, sources, tests, BIN.parent, Path(sys.prefix), Path(sys.base_prefix))

    def close(self):
        self._holder.communicate()
        hierarchies, name = Path("/sys/fs/cgroup"), self.cgroup.lstrip("/")
        for cgroup in {path.resolve() for x in (name, f"*/{name}") for path in hierarchies.glob(x)}:
            run("find", cgroup, "-type", "d", "-delete")

    def command(self, *words, user=0, env=None):
        namespaces = f"/proc/{self._holder.pid}/ns"
        files = ("mnt", "net", "pid_for_children")
        enter = [f"{flag}={namespaces}/{x}" for flag, x in zip(_NAMESPACES, files, strict=True)]
        variables = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **(env or {})}
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        clean = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        return [tool("nsenter"), *enter, *become, *clean, *map(str, words)]

    def run(self, *words, user=0, env=None, **options):
        return run(*self.command(*words, user=user, env=env), **options)

    def write(self, path, text):
        self.run("install", "-D", "--mode=644", "/dev/stdin", path, input=text)

    def _cover_system_directories(self):
        for name in ("var/tmp", "var/cache", "etc", "overlay"):
            (self._scratch / name).mkdir(parents=True)
        (self._scratch / "var/tmp").chmod(0o1777)
        layers = (
            f"lowerdir=/etc,upperdir={self._scratch / 'etc'},workdir={self._scratch / 'overlay'}"
        )
        self.run("mount", "-t", "overlay", "-o", layers, "none", "/etc")
        self.run("rm", "-rf", "/etc/cdi", "/etc/containers", "/etc/containerd")
        for directory in ("/run", "/dev/shm"):
            self.run("mount", "-t", "tmpfs", "none", directory)
        for directory in ("/var/lib", "/var/cache", "/var/tmp"):
            self.run("mount", "--bind", self._scratch / directory, directory)
        # crun refuses a hybrid hierarchy.
        self.run("mount", "-t", "cgroup2", "none", "/sys/fs/cgroup")

    def _add_user(self):
        account = f"{USER}:x:{USER_ID}:{USER_ID}::{WORK}/home-{USER_ID}:/bin/sh\n"
        self.write("/etc/passwd", f"root:x:0:0::{WORK}/home-0:/bin/sh\n{account}")
        self.write("/etc/group", f"root:x:0:\n{USER}:x:{USER_ID}:\n")
        for name in ("subuid", "subgid"):
            self.write(f"/etc/{name}", f"{USER}:200000:65536\ncontainers:1000000:1000000\n")

    def _reveal(self, *directories):
        """Let any user reach these at their own paths, even below a home directory of mode 700."""
        directories = sorted({directory.resolve() for directory in directories})
        barriers = {directory: _barrier(directory) for directory in directories}
        hidden = [directory for directory in directories if barriers[directory]]
        for index, directory in enumerate(hidden):
            self.run("mount", "--bind", "-o", "X-mount.mkdir", directory, f"/run/revealed/{index}")
        for barrier in {barriers[directory] for directory in hidden}:
            self.run("mount", "-t", "tmpfs", "-o", "mode=755", "none", barrier)
        for index, directory in enumerate(hidden):
            self.run("mount", "--bind", "-o", "X-mount.mkdir", f"/run/revealed/{index}", directory)


def _barrier(directory):
    """The topmost parent that other users cannot pass."""
    return next(
        (p for p in reversed(directory.parents) if not p.stat().st_mode & stat.S_IXOTH), None
    )
