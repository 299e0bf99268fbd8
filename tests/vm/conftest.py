import pytest

from tests.vm.guest import Guest


@pytest.fixture
def guest(tmp_path):
    guest = Guest(tmp_path)
    yield guest
    guest.clean_up()
