"""The rows of docs/engines.md for containerd."""

import pytest

from tests.engines.archive import NAME
from tests.engines.driver import DEVICE, LOADS, assert_hooks_ran


@pytest.mark.parametrize(
    "flags", ["", "--read-only", "--uidmap=0:300000:65536 --gidmap=0:300000:65536"]
)
def test_a_device_of_a_generated_spec(containerd, flags):
    assert_hooks_ran(containerd.run([DEVICE, *flags.split()], NAME, *LOADS).stdout)
