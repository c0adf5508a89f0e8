"""The split fits the hardware, and little but activations crosses the network."""

import json
import os
from pathlib import Path

import pytest

from tests.support import api
from tests.support.processes import memory_of, wait_until
from tests.support.program import output_of, refusal_of
from tests.support.proxy import Proxy, free_address
from tests.support.tiny_model import TinyModel, random_tokens


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A hidden vector of 16 KiB, and little else."""
    model = TinyModel(layers=8, width=4096, inner=32, heads=2, types=["Q8_0"])
    return model.write(tmp_path_factory.mktemp("wide") / "wide.gguf")


@pytest.mark.unsanitized
def test_unequal_budgets_hold_at_full_load(processes, tmp_path):
    shape = {"layers": 14, "width": 512, "inner": 4096, "heads": 8, "kv_heads": 8, "head_size": 64}
    model = TinyModel(**shape, types=["Q4_K"]).write(tmp_path / "model.gguf")
    server = processes.expect(model, 3, "--ctx", 128, "--kv-tokens", 2048)
    # They leave no room to follow the speeds.
    for name, mebibytes in zip("abc", (120, 76, 68), strict=True):
        processes.join(server.address, name, "--memory", f"{mebibytes}MiB")
    server.ready().generate_all([api.request(random_tokens(120, i), None) for i in range(16)])
    workers = server.status().workers
    layers = {worker.name: worker.layers for worker in workers}
    assert layers["a"] >= layers["b"] + layers["c"]
    for worker in workers:
        planned = worker.weight_bytes + worker.cache_bytes + worker.scratch_bytes
        assert memory_of(worker.pid, "VmHWM") <= planned <= worker.memory_bytes


def test_an_impossible_plan_is_refused_before_loading(tiny):
    log = refusal_of("run", "-m", tiny, "--local-workers", 2, "--memory", "20MiB", "hello")
    assert "does not fit" in log
    assert " short (" in log
    assert "loaded" not in log


def test_only_activations_cross_the_network(processes, wide):
    server, inner = processes.expect(wide, 2, "--draft-tokens", 0), free_address()
    with Proxy(server.address) as control, Proxy(inner) as hop:
        processes.join(control.address, "a")
        processes.join(control.address, "b", "--listen", inner, "--advertise", hop.address)
        server.ready()
        at_start = hop.relayed_bytes()
        assert control.relayed_bytes() + at_start < wide.stat().st_size / 100
        server.generate(api.request([5], 100))
        assert (hop.relayed_bytes() - at_start) / 100 == pytest.approx(4096 * 4, rel=0.02)


@pytest.mark.parametrize("flags", [[], ["--step-tokens", 512]])
def test_8_mib_of_activations(processes, wide, flags):
    response = processes.serve(wide, *flags).generate(api.request(random_tokens(512, seed=1), 1))
    assert response.usage.prompt_tokens == 512


@pytest.mark.parametrize(("flags", "steps"), [([], 5), (["--steps-in-flight", 1], 1)])
def test_the_first_stage_works_ahead_of_the_last(processes, tiny, flags, steps):
    server = processes.serve(tiny, "--lease", 300, *flags)
    with server.paused():
        reply = server.stream(api.request(random_tokens(1000, seed=1), 4))
        wait_until(lambda: server.status().workers[0].steps == steps)
        assert server.status().load.steps == steps
    assert len(list(reply)) == 4


def test_default_threads_follow_the_affinity_mask(processes, tiny):
    def threads(cpus, workers):
        prefix = ("taskset", "-c", ",".join(map(str, cpus)))
        server = processes.listen(tiny, "--local-workers", workers, prefix=prefix).ready()
        return [worker.threads for worker in server.status().workers]

    cpus = sorted(os.sched_getaffinity(0))[:2]
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = len({Path(topology.format(cpu)).read_text() for cpu in cpus})
    assert threads(cpus[:1], 1) == [1]
    assert threads(cpus, 1) == [cores]
    assert threads(cpus, 2) == [1, 1]


def test_a_plan_file_is_followed(processes, tiny, tmp_path):
    devices = "cpu:1GiB/cpu:1GiB:gmacs=0.1:gbytes=0.01"
    plan = json.loads(output_of("plan", "-m", tiny, "--devices", devices, "--json"))
    assert [worker["layers"] for worker in plan["workers"]] == [6, 1]
    path = tmp_path / "plan.json"
    path.write_text(json.dumps(plan))
    assert [w.layers for w in processes.serve(tiny, "--plan", path).status().workers] == [6, 1]
    assert "on 2 workers" in refusal_of("run", "-m", tiny, "--plan", path, "hello")
