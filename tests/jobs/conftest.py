import pytest

from tests.support.processes import Processes


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Processes(folder) as started:
        yield started.serve(tiny, "--ctx", 2048, "--state-dir", folder / "state")
