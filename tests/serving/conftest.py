import pytest

from tests.support import rest
from tests.support.processes import Processes


@pytest.fixture(scope="module")
def client(server):
    with rest.client_of(server) as opened:
        yield opened


@pytest.fixture(scope="package")
def smol(tmp_path_factory):
    """A real model on two workers."""
    with Processes(tmp_path_factory.mktemp("smol")) as started:
        yield started.serve("hf:HuggingFaceTB/SmolLM2-135M-Instruct", "--kv-tokens", 16384)
