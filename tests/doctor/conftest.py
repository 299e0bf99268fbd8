import shutil

import pytest

from tests.doctor.patient import Patient
from tests.engines.node import Node


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("node")
    node = Node(scratch)
    yield node
    node.close()
    shutil.rmtree(scratch)


@pytest.fixture
def patient(node, tmp_path):
    return Patient(node, tmp_path.name)
