import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.containers import Image
from tests.support.downloads import Unavailable
from tests.support.trees import MULTIARCH, STANDARD_CONF, Tree

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Unavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture
def tree(tmp_path):
    """The skeleton of a Debian root."""
    tree = Tree(tmp_path / "root")
    tree.write("/etc/ld.so.conf", STANDARD_CONF)
    tree.write("/etc/ld.so.conf.d/libc.conf", "/usr/local/lib\n")
    tree.library(f"{MULTIARCH}/libc.so.6")
    return tree


@pytest.fixture
def host(tmp_path):
    """Files outside the container."""
    return Tree(tmp_path / "host")


@pytest.fixture
def make_image(tmp_path):
    images = []

    def make(*args, **options):
        images.append(Image(tmp_path / f"bundle{len(images)}", *args, **options))
        return images[-1]

    yield make
    for image in images:
        image.close()


@pytest.fixture
def image(make_image):
    return make_image("runc")


@pytest.fixture(params=["runc", "crun"])
def each_runtime(request, make_image):
    return make_image(request.param)
