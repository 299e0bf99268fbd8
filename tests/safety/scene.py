"""A root that gives every hook work to do, and the calls that do it."""

import os

from tests.support import compiled
from tests.support.containers import COMPAT
from tests.support.trees import MULTIARCH, STANDARD_CONF

CALLS = [
    ["create-symlinks", "--link=libcuda.so.1::/driver/libcuda.so,target::/opt/links/replaced"],
    ["enable-cuda-compat", "--host-driver-version=535.1"],
    ["update-ldcache", "--folder=/driver"],
    ["check-requirements", "--driver-version=12.0"],
    ["chmod", "--mode=700", "--path=/opt/node"],
    ["update-application-profile"],
    ["disable-device-node-modification"],
]
CHAIN = [arg for call in CALLS for arg in ["--then", *call]][1:]
MUSL_PATH = f"/etc/ld-musl-{os.uname().machine}.path"


def furnish(tree, mark="own"):
    """Both loaders, a driver, compat and a GPU. `mark` goes into names and contents."""
    tree.write("/etc/ld.so.conf", f"/{mark}\n{STANDARD_CONF}")
    tree.write("/etc/ld.so.conf.d/libc.conf", f"/usr/local/lib\n/{mark}\n")
    tree.write(MUSL_PATH, f"/lib:/{mark}")
    tree.write(f"/lib/ld-musl-{os.uname().machine}.so.1", "")
    tree.library(f"{MULTIARCH}/libc.so.6")
    tree.write("/driver/libcuda.so.535.1", compiled.stand_in_libcuda(12020))
    tree.link("/driver/libcuda.so.1", "gone")
    for folder in ("/driver", "/driver/glibc-hwcaps/x86-64-v2", "/usr/local/lib"):
        tree.library(f"{folder}/lib{mark}.so.1.0")
    note = compiled.compat_note("12.9", [535])
    tree.write(f"{COMPAT}/libcuda.so.575.1", compiled.stand_in_libcuda(12090, note=note))
    tree.write("/opt/node", mark)
    tree.write("/opt/links/replaced", mark)
    tree.write("/dev/nvidia0", "")
    return tree
