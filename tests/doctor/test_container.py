"""doctor --run, under real runtimes."""

import pytest

from tests.engines.node import USER_ID
from tests.support.downloads import tool
from tests.support.podman import runtime_path


@pytest.fixture(autouse=True)
def own_temporary_folder(patient):
    (patient / "tmp").mkdir()
    (patient / "tmp").chmod(0o1777)
    patient.wrapper = ["env", f"TMPDIR={patient.inside}/tmp"]
    yield
    assert not list((patient / "tmp").iterdir())


@pytest.mark.parametrize("user", [0, USER_ID])
@pytest.mark.parametrize("runtime", ["runc", "crun"])
@pytest.mark.parametrize("find", [tool, runtime_path])
def test_the_hooks_are_proved_to_run(patient, find, runtime, user):
    flags = ("--run", f"--runtime={find(runtime)}")
    if runtime == "runc":
        patient.show_host_cgroups()
    assert patient.finding("container", "ran create-symlinks", *flags, user=user)[0] == "ok"


@pytest.mark.parametrize(
    "script",
    ["exit 0", "exit 1", 'exec "$real" create-symlinks "$3"'],
    ids=["does nothing", "fails", "does half"],
)
def test_a_faulty_hook_is_found_out(patient, script):
    patient.write(
        "/usr/bin/faulty", f"#!/bin/sh\nreal={patient.program.parent}/cdi-hook\n{script}", 0o755
    )
    patient.show_host_cgroups()
    flags = ("--run", "--hook-path=/usr/bin/faulty")
    status, _, remedy = patient.finding("container", "runc failed", *flags)
    assert (status, "it starts without hooks" in remedy) == ("failure", True)


@pytest.mark.parametrize(
    ("runtime", "about", "remedy"),
    [
        ("false", "exit status 1", "fails without hooks too"),
        ("true", "did not load the library", "names an OCI runtime"),
        ("no-such-runtime", "there is no no-such-runtime", "--runtime"),
    ],
)
def test_a_faulty_runtime_is_told_from_a_faulty_hook(patient, runtime, about, remedy):
    found = patient.finding("container", about, "--run", f"--runtime={runtime}")
    assert (found[0], remedy in found[2]) == ("failure", True)
