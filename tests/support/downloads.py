"""Real parts, fetched once into a cache, unpacked and never installed."""

import asyncio
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cdi-hooks"


class Unavailable(Exception):
    """A tool or a download is missing: a skip on a laptop, a failure in CI."""


def tool(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if not path:
        raise Unavailable(f"{name} is not installed")
    return path


def fetch_with(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{command[0]} failed: {(done.stderr or done.stdout).strip()[-400:]}")
    return done.stdout


def cached(name, fill):
    """Filled in place, since conda packages embed their path."""
    folder, marker = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (marker.exists() and folder.exists()):
            if folder.exists():
                fetch_with("rm", "-rf", "--one-file-system", folder)
            fill(folder)
            marker.touch()
    return folder


def debian_mirror():
    query = ("indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not (mirrors := fetch_with(tool("apt-get"), *query).split()):
        raise Unavailable("apt knows no Debian mirror; run apt-get update")
    return mirrors[0]


def minbase():
    def fill(folder):
        # A mount namespace keeps debootstrap's /proc and /dev from outliving it.
        command = (tool("debootstrap"), "--variant=minbase", "bookworm", folder, debian_mirror())
        fetch_with(tool("unshare"), "--mount", *command)
        for package in folder.glob("var/cache/apt/archives/*.deb"):
            package.unlink()

    return cached("minbase-bookworm", fill)


def debian_packages(suite, *packages):
    """The packages' files. Private sources and lists leave the machine's apt as it is."""

    def fill(folder):
        apt = folder / ".apt"
        (apt / "lists/partial").mkdir(parents=True)
        keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
        (apt / "list").write_text(f"deb {keyring} {debian_mirror()} {suite} main non-free\n")
        settings = {
            "Dir::Etc::SourceList": apt / "list",
            "Dir::Etc::SourceParts": "/dev/null",
            "Dir::State::Lists": apt / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": apt,
            "APT::Sandbox::User": "root",
        }
        apt_get = [tool("apt-get"), "-qq", *(f"-o{k}={v}" for k, v in settings.items())]
        fetch_with(*apt_get, "update")
        fetch_with(*apt_get, "download", *packages, cwd=apt)
        for package in apt.glob("*.deb"):
            fetch_with("dpkg-deb", "-x", package, folder)
        shutil.rmtree(apt)

    return cached(f"{suite}-{packages[0]}", fill)


def conda_package(spec, *, with_dependencies=False):
    def fill(folder):
        if shutil.which("micromamba"):
            only = [] if with_dependencies else ["--no-deps"]
            channel = ["--override-channels", "-c", "conda-forge"]
            fetch_with("micromamba", "create", "-qy", "-p", folder, *channel, *only, spec)
            return
        try:
            asyncio.run(_install_with_rattler(spec, folder, with_dependencies))
        except Exception as error:
            raise Unavailable(f"cannot fetch {spec} from conda-forge: {error}") from error

    return cached(spec.replace("=", "-"), fill)


async def _install_with_rattler(spec, folder, with_dependencies):
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
    )
    wanted = [r for r in records if with_dependencies or r.name.normalized == spec.split("=")[0]]
    await rattler.install(wanted, target_prefix=folder, show_progress=False)
