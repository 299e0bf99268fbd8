import subprocess

import pytest

from tests.resctrl.stand_in import StandIn


@pytest.fixture
def machine(tmp_path):
    machine = StandIn(tmp_path)
    machine.add_group("LS")
    machine.add_group("BE")
    return machine


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()
