"""`weft plan`, plan files, and the experts in `weft status`."""

import json
import math
import re
import time

import pytest

from tests.support import api
from tests.support.hollow_models import bytes_of, deepseek_v3, write_hollow, write_hollow_qwen3_235b
from tests.support.processes import wait_until
from tests.support.program import output_of, refusal_of
from tests.support.proxy import Meddler, free_address
from tests.support.tiny_model import TinyModel, random_tokens


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """Four layers of seven experts, of which the last is never chosen."""
    model = TinyModel(architecture="qwen3moe", layers=4, experts=7, used=3).avoid([6])
    return model.write(tmp_path_factory.mktemp("mixture") / "mixture.gguf")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.gguf"
    write_hollow_qwen3_235b(path)
    yield path
    path.unlink()


def plan_of(model, devices, *flags):
    return json.loads(output_of("plan", "-m", model, "--devices", devices, "--json", *flags))


@pytest.mark.parametrize("split", ["auto", "both"])
def test_two_hosts_of_gpus_exchange_experts_within_each(large, split):
    workers = plan_of(large, "4xcuda:24GiB/4xcuda:24GiB", "--split", split)["workers"]
    assert sum(worker["layers"] for worker in workers) == 94
    assert sum(worker["experts"] for worker in workers) == 94 * 128
    stages = {worker["stage"] for worker in workers}
    assert len({(worker["stage"], worker["host"]) for worker in workers}) == len(stages)
    assert split == "auto" or 1 < len(stages) < 8


def test_the_table_shows_experts_on_the_host(large):
    table = output_of("plan", "-m", large, "--devices", "cuda:24GiB:host=256GiB:threads=16")
    assert re.search(r"cuda +0-93 +12032 \(128 a layer\) .* \d+ experts, .* of 256.0 GiB\n", table)
    assert re.search(r"predicted tokens/s: [\d.]+ for a prompt .* from assumed speeds\n", table)


def test_a_shortfall_says_what_would_fit(large):
    log = refusal_of("plan", "-m", large, "--devices", "5xcuda:24GiB")
    assert re.search(r"GiB short \(\d+ bytes\); worker host0/\d has 24.0 GiB but needs", log)
    assert "or more host memory for the GPUs' experts, or weights in Q3_K" in log


def test_stated_speeds_decide_the_shares(large):
    devices = "cpu:256GiB:gmacs=1000:gbytes=100/cpu:256GiB:gmacs=500:gbytes=50"
    assert [worker["layers"] for worker in plan_of(large, devices)["workers"]] == [63, 31]
    assert "from stated speeds" in output_of("plan", "-m", large, "--devices", devices)


def test_a_plan_that_reorders_its_devices_reads_back(large, tmp_path):
    devices = "cpu:256GiB,cuda:24GiB"
    plan = plan_of(large, devices)
    assert [worker["name"] for worker in plan["workers"]] == ["host0/1", "host0/0"]
    path = tmp_path / "plan.json"
    path.write_text(json.dumps(plan))
    assert plan_of(large, devices, "--plan", path)["workers"] == plan["workers"]


def test_a_slow_link_shows_in_the_prediction(processes, tmp_path):
    """It is too slow for a whole probe, which must not make it pass for a usual one."""
    delay = 0.08
    model = TinyModel(width=512, inner=3072).write(tmp_path / "measured.gguf")
    server = processes.expect(model, 2)
    inner = free_address()
    with Meddler(inner, lambda data, _: time.sleep(delay) or data) as hop:
        processes.join(server.address, "a")
        processes.join(server.address, "b", "--listen", inner, "--advertise", hop.address)
        status = server.ready().status()
    assert all(worker.multiply_adds_per_second > 0 for worker in status.workers)
    assert 0 < status.prediction.decode < 1 / (2 * delay)


def test_status_shows_the_plans_shares_and_their_load(processes, mixture, tmp_path):
    shares = [[{"count": 2}], [{"count": 5}], []]
    entries = [{"layers": n, "expert_shares": s} for n, s in zip([3, 0, 1], shares, strict=True)]
    path = tmp_path / "plan.json"
    path.write_text(json.dumps({"workers": entries}))
    server = processes.serve(mixture, "--plan", path, workers=3)
    server.generate(api.request(random_tokens(100, seed=1), 1))
    wait_until(lambda: [sum(x.tokens) for x in server.status().load.experts][:3] == [300] * 3)

    status = json.loads(output_of("status", "--server", server.address, "--json"))
    held = [(worker["stage"], worker["layers"], worker["experts"]) for worker in status["workers"]]
    assert held == [(0, 3, 6), (0, 0, 15), (1, 1, 7)]
    remote = sum(sum(layer["tokens"][2:]) for layer in status["load"]["experts"][:3])
    text = output_of("status", "--server", server.address)
    assert re.search(r"local-1 +cpu +\(0-2\) +15 \(5 a layer\) ", text)
    assert re.search(rf"local-1 +{remote} +{remote / (900 * 5 / 7):.0%} +\d+ of 15\n", text)
    assert re.search(r"idle experts:.* 0:6", text)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("4", "workers[0]: it is not an object"),
        ("{}", 'workers[0]: it has no "layers"'),
        ('{"layers": -4}', '"layers" is -4, not a whole number'),
        ('{"layers": 4, "expert": 3}', '"expert" is not a field'),
        ('{"layers": 4, "name": 3}', '"name" is not a string'),
        ('{"layers": 4, "expert_shares": 7}', '"expert_shares" is not an array'),
        ('{"layers": 4, "expert_shares": [{}]}', 'expert_shares[0]: it has no "count"'),
        ('{"layers": 4, "expert_shares": [{"count": 6}]}', "expert 6 of layer 0 to 0 workers"),
    ],
)
def test_mistakes_in_a_plan_file_are_named(mixture, tmp_path, entry, message):
    path = tmp_path / "plan.json"
    path.write_text(f'{{"workers": [{entry}]}}')
    assert message in refusal_of("plan", "-m", mixture, "--devices", "cpu:1GiB", "--plan", path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("cpu:1GiB:host=1GiB", '"host=1GiB" is not threads=N'),
        ("cpu:1GiB:gmacs=0", '"0" is not a number from'),
        ("cpu:1GiB --host-experts disk", '"disk" is not cpu, gpu or fastest'),
        ("cpu:1GiB --split rows", '"rows" is not auto, layers, experts or both'),
        ("5xcpu:1GiB --split layers", "5 workers cannot share 4 layers"),
    ],
)
def test_mistakes_in_flags_are_named(mixture, flags, message):
    assert message in refusal_of("plan", "-m", mixture, "--devices", *flags.split())


def test_deepseek_v3_on_two_hosts_of_eight_gpus(tmp_path):
    settings, shapes = deepseek_v3()
    assert round(sum(map(math.prod, shapes.values())) / 1e9) == 671
    path = write_hollow(tmp_path / "v3.gguf", "deepseek2", settings, shapes)
    flags = ("-m", path, "--json", "--devices")
    plan = json.loads(output_of("plan", *flags, "8xcuda:80GB/8xcuda:80GB"))
    workers = plan["workers"]
    assert len(workers) == 16
    assert plan["context_tokens"] == settings["context_length"]

    owners = [worker for worker in workers if worker["layers"]]
    held = [worker["first_layer"] + i for worker in owners for i in range(worker["layers"])]
    assert held == list(range(61))
    experts = {layer: [] for layer in held}
    for worker in workers:
        assert sum(worker[f"{part}_bytes"] for part in ("weight", "cache", "scratch")) <= 80e9
        assert worker["host_bytes"] == 0
        for layer, share in enumerate(worker["expert_shares"], worker["first_layer"]):
            experts[layer] += range(share["first"], share["first"] + share["count"])
    assert [sorted(ids) for ids in experts.values()] == [[]] * 3 + [list(range(256))] * 58

    # Loading adds a float to each row, and the embedding table stays in the file.
    stored = sum(bytes_of(*tensor) for tensor in shapes.items() if "embd" not in tensor[0])
    assert stored < sum(worker["weight_bytes"] for worker in workers) < 1.003 * stored
    cache_bytes = sum(worker["cache_bytes"] for worker in workers)
    assert cache_bytes == plan["load"]["kv_tokens"] * 61 * (512 + 64) * 2
    assert "does not fit" in refusal_of("plan", *flags, "2xcuda:80GB/2xcuda:80GB")
