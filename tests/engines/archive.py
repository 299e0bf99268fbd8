"""A small Debian image with a real compat libcuda, as the archive that engines import."""

import hashlib
import json
import shutil

from tests.support import compiled, nvidia
from tests.support.containers import COMPAT
from tests.support.downloads import minbase
from tests.support.trees import MULTIARCH, STANDARD_CONF, Tree, run

NAME = "localhost/cuda:1"
_LOADER = "ld-linux-x86-64.so.2"
_GLIBC = (_LOADER, "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1")


def build_root(folder):
    """Only glibc and a shell: an engine copies the whole image for each new id mapping."""
    libcuda, root = nvidia.libcuda(575), Tree(folder)
    for path in (*(f"{MULTIARCH}/{name}" for name in _GLIBC), "/bin/sh"):
        root.write(path, (minbase() / path.lstrip("/")).read_bytes(), 0o755)
    root.link("/lib", "usr/lib")
    root.link(f"/lib64/{_LOADER}", f"{MULTIARCH}/{_LOADER}")
    root.write("/etc/ld.so.conf", STANDARD_CONF)
    root.write("/etc/ld.so.conf.d/x86_64-linux-gnu.conf", f"{MULTIARCH}\n")
    root.write("/loads", compiled.loads_program(), 0o755)
    root.write(f"{COMPAT}/{libcuda.name}", libcuda.read_bytes(), 0o755)
    root.link(f"{COMPAT}/libcuda.so.1", libcuda.name)
    root.ldconfig()
    return root


def build_archive(path):
    parts = Tree(path.with_suffix(""))
    run("tar", "-C", build_root(parts / "root").path, "-cf", parts / "layer.tar", ".")
    shutil.rmtree(parts / "root")
    layer = hashlib.sha256((parts / "layer.tar").read_bytes()).hexdigest()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]
    parts.write("config.json", json.dumps(config))
    parts.write("manifest.json", json.dumps(manifest))
    run("tar", "-C", parts.path, "-cf", path, "manifest.json", "config.json", "layer.tar")
    shutil.rmtree(parts.path)
