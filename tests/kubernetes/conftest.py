import contextlib
import itertools

import pytest

from tests.kubernetes import image as node_image
from tests.kubernetes.host import Host
from tests.kubernetes.pod import Pod


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "host")


@pytest.fixture
def start_pod(tmp_path, tmp_path_factory, host):
    numbers = itertools.count()

    def start(overlay="install", *flags, version=None, **options):
        built = node_image.built(tmp_path_factory.getbasetemp(), version)
        pod = Pod(tmp_path / f"pod{next(numbers)}", built, host, overlay, *flags, **options)
        pods.callback(pod.close)
        return pod

    with contextlib.ExitStack() as pods:
        yield start
