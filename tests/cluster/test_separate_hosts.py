"""Three hosts that have no copy of a model, and no room for it alone, serve it together."""

import os

import pytest

from tests.support import api
from tests.support.network import COORDINATOR, Doorway, Network
from tests.support.processes import memory_of, wait_until
from tests.support.tiny_model import TinyModel, random_tokens

BUDGET = 96 << 20


@pytest.fixture
def network():
    with Network(4) as made:
        yield made


def with_disks(*mounts):
    """A command prefix. Each mount is a folder and the size of the empty disk that covers it."""
    script = "".join(f"mount -t tmpfs -o size={size} none '{path}' && " for path, size in mounts)
    return ("unshare", "--mount", "sh", "-c", f'{script}exec "$@"', "-")


def start_coordinator(processes, network, model, *flags):
    own_cache = ("env", f"WEFT_CACHE_DIR={processes.folder}")
    return network.start_coordinator(processes, model, "--insecure", *flags, prefix=own_cache)


def write_out_of_sight(source, tmp_path):
    (tmp_path / "models").mkdir()
    return source.write(tmp_path / "models" / "model.gguf")


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("split", "shape"),
    [
        ("layers", {"layers": 8, "inner": 2304}),  # Its matrices take two pieces.
        ("experts", {"architecture": "qwen2moe", "inner": 256, "experts": 32}),
    ],
)
def test_a_model_larger_than_any_worker(processes, network, tmp_path, split, shape):
    model = write_out_of_sight(TinyModel(width=512, **shape), tmp_path)
    size = model.stat().st_size
    assert size > BUDGET
    request = api.request(random_tokens(100, seed=1), 8, logits=True)
    expected = processes.serve(model, "--ctx", 128, workers=1).generate(request)

    flags = ("--expect-workers", 3, "--split", split, "--ctx", 128, "--kv-tokens", 512)
    coordinator = start_coordinator(processes, network, model, *flags)
    for host in (1, 2, 3):
        flags = ("--insecure", "--memory", BUDGET, "--cache-dir", tmp_path / str(host))
        prefix = (*network.on(host), *with_disks((model.parent, 1)))
        processes.join(COORDINATOR, f"w{host}", *flags, prefix=prefix)
    with Doorway(network) as doorway:
        server = doorway.server(coordinator)
        api.assert_same(server.ready().generate(request), expected)
        wait_until(lambda: all(worker.loaded_bytes for worker in server.status().workers))
        workers = server.status().workers

    assert sum(worker.layers > 0 for worker in workers) == (3 if split == "layers" else 1)
    assert sum(worker.fetched_bytes for worker in workers) == pytest.approx(size, rel=0.001)
    for worker in workers:
        assert not os.path.exists(f"/proc/{worker.pid}/root{model}")
        assert 0 < worker.fetched_bytes < BUDGET
        assert worker.multiply_adds_per_second > worker.bytes_per_second / 100 > 0
        assert memory_of(worker.pid, "VmHWM") <= BUDGET


def test_a_full_disk_is_an_error(processes, network, tmp_path):
    model, cache = write_out_of_sight(TinyModel(), tmp_path), tmp_path / "cache"
    cache.mkdir()
    coordinator = start_coordinator(processes, network, model, "--expect-workers", 1)
    prefix = (*network.on(1), *with_disks((model.parent, 1), (cache, "256k")))
    processes.join(COORDINATOR, "a", "--insecure", "--cache-dir", cache, prefix=prefix)
    assert f"the disk of {cache}/v1 has room for" in coordinator.failure()
