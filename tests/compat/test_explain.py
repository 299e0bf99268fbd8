"""cdi-hookctl explain agrees with what a process in the container gets."""

import json

import pytest

from tests.compat.hosts import GEFORCE, bake, give_host, nvml_flag
from tests.support import nvidia
from tests.support.containers import COMPAT
from tests.support.trees import CDI_HOOKCTL, run


@pytest.fixture
def image(image):
    image.add_compat(nvidia.libcuda(575))
    return image


def explain(*args):
    return json.loads(run(CDI_HOOKCTL, "explain", "--json", *args).stdout)


@pytest.mark.parametrize(
    ("branch", "route", "side", "level"),
    [
        (535, None, "compat", "12.9"),
        (470, None, "host", "11.4"),
        (595, "LD_LIBRARY_PATH", "host", "13.2"),
        (595, "ld.so.conf", "host", "13.2"),
    ],
)
def test_a_bundle_and_its_running_container(image, branch, route, side, level):
    if route:
        bake(image, route)
    give_host(image, branch)
    image.write_config("true")
    before = image.snapshot()
    planned = explain(image.bundle)
    assert image.snapshot() == before
    with image.running() as pid:
        live = explain(pid)
    for report in (planned, live):
        assert (report["loads"]["side"], report["loads"]["cuda"]) == (side, level)
        assert [item["folder"] for item in report["hidden"]] == [COMPAT] * bool(route)
    assert live["loads"]["path"] == image.loads("libcuda.so.1").path


def test_a_running_container_that_lacks_the_hook(image):
    bake(image, "LD_LIBRARY_PATH")
    give_host(image, 595)
    del image.hooks[1]
    with image.running() as pid:
        report = explain(pid)
    assert (report["loads"]["side"], report["loads"]["through"]) == ("compat", "LD_LIBRARY_PATH")
    assert "enable-cuda-compat" in report["remedy"]


@pytest.mark.parametrize(
    ("driver", "gpu", "level", "verdicts"),
    [
        ("535.183.01", "H100", "12.9", "yes yes yes yes"),
        ("535.183.01", "GeForce RTX 4090", "12.2", "yes yes yes no"),
        ("550.54.15", "titan", "12.4", "yes yes yes no"),
        ("545.23.08", "tesla", "12.3", "yes yes no"),
        ("580.65.06", "tesla", "13.0", "yes no no"),
    ],
)
def test_what_if(image, driver, gpu, level, verdicts):
    report = explain(image.path, "--host-driver-version", driver, "--gpu", gpu)
    assert report["loads"]["cuda"] == level
    assert [check["verdict"] for check in report["compat"][0]["checks"]] == verdicts.split()
    assert bool(report["remedy"]) == ("no" in verdicts)


def test_text(image, host):
    image.env.append("NVIDIA_REQUIRE_CUDA=cuda>=12.8")
    give_host(image, 535)
    image.give_gpus(GEFORCE)
    image.write_config("true")
    lines = run(CDI_HOOKCTL, "explain", image.bundle, nvml_flag(host)).stdout.splitlines()
    labels = ["Loads", "Host", "GPU", "Compat", "yes", "yes", "yes", "no", "Needs", "Remedy"]
    assert [line.split()[0] for line in lines] == labels
    assert "GeForce RTX 4090" in lines[2]
    assert "needs cuda>=12.8, but the container's CUDA level is 12.2" in lines[-2]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["/no/such/root"], "No such file"),
        (["99999999"], "cannot look into process"),
        (["/tmp", "--gpu=Voodoo"], "no known brand"),
        (["/tmp", "--gpu=H100:x"], "no compute capability"),
        (["/tmp", "--host-driver-version=new"], "not a version"),
    ],
)
def test_bad_input(args, cause):
    [line] = run(CDI_HOOKCTL, "explain", *args, status=2).stderr.splitlines()
    assert cause in line
