import os

import pytest

from tests.support.network import Network
from tests.support.processes import Processes
from tests.support.program import WEFT_EMULATED
from tests.support.tiny_model import TinyModel

# These tests are of the CPU and the emulator on any host. tools/gpu_check.sh tests real GPUs.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def emulated(tmp_path):
    with Processes(tmp_path, WEFT_EMULATED) as started:
        yield started


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Seven layers and six heads, which few worker counts divide."""
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    return TinyModel(layers=7, context=32768, types=["Q8_0", "Q4_0"]).write(path)


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    """The tiny model on two workers, for tests that leave it as they found it."""
    with Processes(tmp_path_factory.mktemp("server")) as started:
        yield started.serve(tiny, "--ctx", 2048)


@pytest.fixture
def two_hosts():
    """Command prefixes for two network namespaces, at 192.0.2.1 and .2."""
    with Network(2) as network:
        yield [network.on(0), network.on(1)]
