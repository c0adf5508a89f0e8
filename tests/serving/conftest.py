import pytest

from tests.support import rest


@pytest.fixture(scope="module")
def client(server):
    with rest.client_of(server) as opened:
        yield opened
