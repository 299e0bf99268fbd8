"""The hooks.d files under podman: they act on containers that ask, and on no other."""

import shutil
import sys

import pytest

from tests.engines.archive import NAME, build_archive
from tests.engines.node import WORK, Node
from tests.support import nvidia
from tests.support.podman import Podman
from tests.support.trees import BIN, PROJECT, run

PREFIX = WORK / "prefix"
LAUNCHER = WORK / "bin/cdi-hook"
CALLS = WORK / "calls"


@pytest.fixture(scope="module")
def podman(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("node")
    node = Node(scratch)
    try:
        build_archive(node.files / "image.tar")
        node.files.link("bin/cdi-hook", BIN / "cdi-hook")
        install = (sys.executable, PROJECT / "packaging/extras/install.py", "--destdir", scratch)
        run(*install, "--prefix", PREFIX, "--bin-dir", LAUNCHER.parent)
        yield Podman(node, WORK / "home-0", WORK / "image.tar")
    finally:
        node.close()
        shutil.rmtree(scratch)


def start(podman, *annotations, flags=(), **options):
    """The last word of its output is the CUDA level that loads."""
    libcuda = nvidia.libcuda(535)
    flags = [*flags, f"--volume={libcuda}:/usr/local/nvidia/lib64/{libcuda.name}:ro"]
    flags += [f"--annotation=cdi-hooks/{annotation}" for annotation in annotations]
    engine_flags = [f"--hooks-dir={PREFIX}/share/containers/oci/hooks.d"]
    return podman.run(*flags, NAME, "/loads", "libcuda.so.1", engine_flags=engine_flags, **options)


@pytest.fixture
def recorded(podman):
    """Notes each call's link and stage, then passes it on."""
    script = f"""#!/bin/bash
        state=$(cat)
        echo "${{0##*/}} $(grep -Po '"status": *"\\K\\w+' <<<"$state")" >>{CALLS}
        exec {BIN}/cdi-hook "${{0##*/}}" "$@" <<<"$state"
    """
    podman.node.files.write("bin/cdi-hook", script, 0o755)
    yield podman.node.files.write(CALLS.name, "")
    podman.node.files.link("bin/cdi-hook", BIN / "cdi-hook")


@pytest.mark.parametrize("runtime", ["runc", "crun"])
@pytest.mark.parametrize(
    ("annotations", "level"),
    [
        ((), "0"),
        (("update-ldcache=true",), "12020"),
        (("update-ldcache=true", "enable-cuda-compat=true"), "12090"),
    ],
)
def test_a_container_gets_what_it_asks_for(podman, annotations, level, runtime):
    assert start(podman, *annotations, runtime=runtime).stdout.split()[-1] == level


def test_requirements_count_the_compat_that_is_asked_for(podman):
    asks = ("update-ldcache=true", "check-requirements=true")
    flags = ["--env=NVIDIA_REQUIRE_CUDA=cuda>=12.9"]
    assert "cuda>=12.9" in start(podman, *asks, flags=flags, status=126).stderr
    assert start(podman, *asks, "enable-cuda-compat=true", flags=flags).stdout.endswith("12090\n")


def test_no_hook_runs_for_a_container_that_does_not_ask(podman, recorded):
    start(podman, "update-ldcache=false", "enable-cuda-compat=untrue", "resctrl-classes=BE")
    assert recorded.read_text() == ""


def test_a_class_brings_resctrl_at_the_start_and_at_the_end(podman, recorded):
    start(podman, "resctrl-class=BE")
    assert set(recorded.read_text().splitlines()) == {"resctrl creating", "resctrl stopped"}
