"""Experts on other workers and in host memory: the same bits wherever they are, and no hang."""

import json
import re
import signal

import numpy as np
import pytest

from tests.support import api
from tests.support.processes import Processes, wait_until
from tests.support.program import WEFT_EMULATED
from tests.support.proxy import Proxy, free_address
from tests.support.tiny_model import TinyModel, random_tokens

SAMPLING = {"temperature": 1, "seed": 5, "repeat_penalty": 1.1, "presence_penalty": 1}
# The prompt takes several steps, and the reply grows into a new page.
SUBJECT = api.request(random_tokens(150, seed=1), 50, SAMPLING, logits=True, score_prompt_from=100)
CHUNKS = ("--step-tokens", 17)


def owner(layers, *counts, on_host=0):
    """A plan's entry. Its counts of experts are for each layer, or one for all."""
    return {"layers": layers, "expert_shares": [{"count": n, "on_host": on_host} for n in counts]}


def helper(*counts, on_host=0):
    return owner(0, *counts, on_host=on_host)


def plan(folder, *workers):
    path = folder / f"plan-{len(list(folder.glob('plan-*')))}.json"
    path.write_text(json.dumps({"workers": workers}))
    return "--plan", path


def prompts_of(lengths):
    return [api.request(random_tokens(n, seed=n), 1, logits=True) for n in lengths]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Seven layers, six heads and seven experts, of which no token chooses the last two."""
    tiny = TinyModel("qwen2moe", layers=7, experts=7, used=3, types=["Q8_0", "Q4_0", "F16"])
    return tiny.avoid([5, 6]).write(tmp_path_factory.mktemp("experts") / "moe.gguf")


@pytest.fixture(scope="module")
def single(model):
    with Processes(model.parent) as processes:
        yield processes.serve(model, "--threads", 1, workers=1)


@pytest.fixture(scope="module")
def alone(single):
    response = single.generate(SUBJECT)
    assert len(set(api.ids_of(response))) > 25
    return response


@pytest.mark.parametrize(
    ("split", "workers", "stages"),
    [("layers", 3, {3}), ("both", 3, {2}), ("both", 5, {2, 3, 4})]
    + [("experts", workers, {1}) for workers in (1, 2, 3, 5)],
)
def test_any_split_among_other_requests(processes, model, alone, split, workers, stages):
    server = processes.serve(model, "--split", split, "--threads", 1, *CHUNKS, workers=workers)
    placed = server.status().workers
    assert sum(worker.layers > 0 for worker in placed) in stages
    assert sum(worker.experts for worker in placed) == 7 * 7
    others = [server.stream(api.request(random_tokens(9 * i, seed=i), 3000)) for i in range(1, 6)]
    wait_until(lambda: server.status().load.running_requests == len(others))
    api.assert_same(server.generate(SUBJECT), alone)
    assert server.status().load.running_requests == len(others)


@pytest.mark.parametrize(
    "workers",
    [
        [owner(7, 0), helper(7)],
        [owner(7, 7, 0, 3, 1, 0, 7, 2), helper(0, 7, 0, 3, 2, 0, 1), helper(0, 0, 4, 3, 5, 0, 4)],
        [owner(1, 2), helper(5), owner(2, 7), owner(4, 1), helper(6)],
    ],
    ids=["the owner has none", "shares differ by layer", "only some stages have expert workers"],
)
def test_any_shares(processes, model, alone, workers, tmp_path):
    server = processes.serve(model, *plan(tmp_path, *workers), *CHUNKS, workers=len(workers))
    api.assert_same(server.generate(SUBJECT), alone)


def test_a_worker_whose_experts_nobody_chooses(processes, model, single, alone, tmp_path):
    server = processes.serve(model, *plan(tmp_path, owner(7, 2), helper(3), helper(2)), workers=3)
    one_token = api.request([5], 1, logits=True)
    api.assert_same(server.generate(one_token), single.generate(one_token))
    api.assert_same(server.generate(SUBJECT), alone)

    def first_layer():
        return next((layer.tokens for layer in server.status().load.experts), [])

    wait_until(lambda: sum(first_layer()) == 3 * server.status().load.computed_tokens)
    assert [tokens > 0 for tokens in first_layer()] == [True] * 5 + [False] * 2
    assert [worker.steps > 0 for worker in server.status().workers] == [True, True, False]


def test_after_preemption(processes, model, alone, tmp_path):
    both = plan(tmp_path, owner(3, 2), helper(5), owner(4, 0), helper(7))
    # The pool holds both at first. The older request's growth then takes the subject's pages.
    server = processes.serve(model, *both, *CHUNKS, "--kv-tokens", 320, "--lease", 300, workers=4)
    with server.paused():
        older = server.stream(api.request(random_tokens(60, seed=2), 200))
        wait_until(lambda: server.status().load.running_requests == 1)
        subject = server.inference.Generate.future(SUBJECT)
        wait_until(lambda: server.status().load.running_requests == 2)
    api.assert_same(subject.result(), alone)
    assert server.status().load.preemptions > 0
    assert len(list(older)) == 200


def test_every_prompt_length(processes, model, single, tmp_path):
    split = plan(tmp_path, owner(7, 1), helper(1), helper(5))
    server = processes.serve(model, *split, "--step-tokens", 130, "--threads", 1, workers=3)
    for request in prompts_of(range(1, 131)):
        api.assert_same(server.generate(request), single.generate(request))


def test_a_second_step_computes_while_the_first_waits(processes, model, tmp_path):
    """Only the last two steps of ten have rows in the last layer, so their plans come early."""
    split = plan(tmp_path, owner(7, *[7] * 6, 0), helper(*[0] * 6, 7))
    flags = ("--step-tokens", 32, "--steps-in-flight", 10, "--lease", 300)
    server = processes.expect(model, 2, *split, *flags)
    request = api.request(random_tokens(320, seed=1), 1, score_prompt_from=257)
    inner = free_address()
    with Proxy(inner) as hop:
        processes.join(server.address, "a")
        processes.join(server.address, "b", "--listen", inner, "--advertise", hop.address)
        with server.ready().paused():
            before = hop.relayed_bytes()
            response = server.inference.Generate.future(request)
            # The frozen worker has answered nothing, and has been sent the rows of both steps.
            wait_until(lambda: hop.relayed_bytes() - before > 64 * 96 * 4)
        assert len(api.ids_of(response.result())) == 1


def assert_survives(server, request, victim, fault):
    stream = server.ready().stream(request)
    first = next(stream)
    victim.send_signal(fault)
    assert [first, *stream] == list(server.stream(request))
    assert server.status().epoch > 1


@pytest.mark.parametrize(
    ("fault", "flags", "cause"),
    [
        (signal.SIGKILL, [], "closed"),
        (signal.SIGSTOP, ["--lease", 2], "silent"),
        (signal.SIGSTOP, ["--lease", 300, "--step-timeout", 3], "no progress"),
    ],
    ids=["killed", "frozen", "stuck"],
)
def test_a_lost_expert_worker_is_named(processes, model, alone, fault, flags, cause, tmp_path):
    server = processes.expect(model, 3, *plan(tmp_path, owner(7, 1), helper(1), helper(5)), *flags)
    workers = {name: processes.join(server.address, name) for name in "abc"}
    assert_survives(server, api.request([5], 400, logprobs=1), workers["c"], fault)
    assert re.search(f"worker c at .*{cause}", server.process.log())
    api.assert_same(server.ready().generate(SUBJECT), alone)


# The emulator is slow, so its model and request are smaller.
GPU_SHAPE = {"width": 64, "inner": 64, "heads": 1, "kv_heads": 1, "head_size": 64, "context": 512}
GPU_SUBJECT = api.request(random_tokens(20, seed=1), 4, SAMPLING, logits=True, score_prompt_from=1)
ON_GPUS = ("--device", "cuda", "--kv-tokens", 512)


@pytest.fixture(scope="module")
def gpu_model(tmp_path_factory):
    tiny = TinyModel("granitemoe", layers=3, **GPU_SHAPE, shared_inner=64, types=["Q8_0"])
    return tiny.route_clearly().write(tmp_path_factory.mktemp("gpu_experts") / "moe.gguf")


@pytest.fixture(scope="module")
def on_one_gpu(gpu_model):
    with Processes(gpu_model.parent, WEFT_EMULATED) as processes:
        return processes.serve(gpu_model, *ON_GPUS, workers=1).generate(GPU_SUBJECT)


@pytest.mark.parametrize(
    ("link", "workers", "links"),
    [
        ("grpc", [owner(3, 2), helper(4), helper(1)], ["", "grpc", "grpc"]),
        ("nccl", [owner(3, 0), helper(7, 2, 0), helper(0, 5, 7)], ["", "nccl", "nccl"]),
        (
            "nccl",
            [owner(1, 3), helper(4), owner(2, 1), helper(4, on_host=2), helper(2)],
            ["nccl", "nccl", "grpc", "nccl", "nccl"],
        ),
    ],
    ids=["experts over grpc", "experts over nccl", "both over nccl"],
)
def test_any_split_on_gpus(emulated, gpu_model, on_one_gpu, link, workers, links, tmp_path):
    flags = (*ON_GPUS, *plan(tmp_path, *workers), "--link", link, "--host-experts", "gpu")
    gpus = ("env", f"WEFT_EMULATED_GPUS={len(workers)}")
    server = emulated.serve(
        gpu_model, *flags, "--step-tokens", 6, workers=len(workers), prefix=gpus
    )
    assert [worker.link for worker in server.status().workers] == links
    for response in server.generate_all([GPU_SUBJECT] * 2):
        api.assert_same(response, on_one_gpu)


def test_every_prompt_length_on_a_gpu(emulated, tmp_path):
    """A last layer routes only the outputs, so it takes two."""
    tiny = TinyModel("qwen3moe", layers=2, **GPU_SHAPE, types=["Q8_0"]).avoid([6])
    server = emulated.serve(tiny.write(tmp_path / "moe.gguf"), *ON_GPUS, workers=1)
    prompt = random_tokens(131, seed=1)
    for length, expected in enumerate(scored(server, prompt), 1):
        response = server.generate(api.request(prompt[:length], 1, logits=True))
        assert np.array_equal(api.logits_of(response)[0], expected), length


def test_nccl_survives_a_frozen_expert_worker(emulated, gpu_model, on_one_gpu, tmp_path):
    split = plan(tmp_path, owner(3, 1), helper(3), helper(3))
    server = emulated.expect(
        gpu_model, 3, *split, "--kv-tokens", 512, "--link", "nccl", "--lease", 2
    )
    gpus = ("env", "WEFT_EMULATED_GPUS=3")
    workers = [
        emulated.join(server.address, name, "--device", f"cuda:{i}", prefix=gpus)
        for i, name in enumerate("abc")
    ]
    assert_survives(server, api.request([5], 30, logprobs=1), workers[1], signal.SIGSTOP)
    api.assert_same(server.ready().generate(GPU_SUBJECT), on_one_gpu)


def scored(server, prompt):
    request = api.request(prompt, 0, logits=True, score_prompt_from=1)
    return api.logits_of(server.generate(request))


def test_the_cpu_computes_host_experts_alike_in_any_batch_and_worker(
    emulated, gpu_model, on_one_gpu, tmp_path
):
    def serve(step_tokens, *workers):
        flags = (*ON_GPUS, *plan(tmp_path, *workers), "--step-tokens", step_tokens)
        return emulated.serve(gpu_model, *flags, workers=len(workers))

    prompt = list(GPU_SUBJECT.token_ids.ids)
    whole = scored(serve(32, owner(3, 7, on_host=4)), prompt)
    singly = scored(serve(1, owner(3, 2), helper(5, on_host=4)), prompt)
    assert np.array_equal(whole.view(np.uint32), singly.view(np.uint32))
    expected = api.logits_of(on_one_gpu)[: len(whole)]
    # The CPU rounds an expert's two inputs to int8: half a step is 1 / 254 of a block's largest
    # value, which is about three deviations.
    assert 0 < np.linalg.norm(whole - expected) / np.linalg.norm(expected) < 2 * 3 / 254


def test_fastest_takes_the_cpu_for_a_token_and_the_gpu_for_a_prompt(
    emulated, gpu_model, on_one_gpu, tmp_path
):
    flags = (*ON_GPUS, *plan(tmp_path, owner(3, 7, on_host=7)), "--threads", 1)
    fastest = emulated.serve(gpu_model, *flags, "--host-experts", "fastest", workers=1)
    cpu = emulated.serve(gpu_model, *flags, workers=1)
    prompt = list(GPU_SUBJECT.token_ids.ids)
    on_gpu = api.logits_of(on_one_gpu)
    assert np.array_equal(scored(fastest, prompt), on_gpu[: len(prompt) - 1])
    assert np.array_equal(scored(fastest, prompt[:2]), scored(cpu, prompt[:2]))
    assert not np.array_equal(scored(cpu, prompt[:2]), on_gpu[:1])


def test_a_model_twice_the_gpus_memory(emulated, tmp_path):
    shape = GPU_SHAPE | {"width": 256, "inner": 256}
    path = TinyModel("qwen3moe", layers=8, **shape, experts=128, used=2, types=["F16"]).write(
        tmp_path / "large.gguf"
    )
    budget = path.stat().st_size // 2
    request = api.request([5, 6, 7], 1, logits=True, score_prompt_from=1)

    def generate(*flags, memory=budget):
        card = ("env", f"WEFT_EMULATED_MEMORY={memory}")
        server = emulated.serve(path, *ON_GPUS, "--memory", memory, *flags, workers=1, prefix=card)
        assert (server.status().workers[0].host_bytes > budget) == (memory == budget)
        return server.generate(request)

    all_on_gpu = generate("--step-tokens", 4, memory=4 * budget)
    api.assert_same(generate("--step-tokens", 4, "--host-experts", "gpu"), all_on_gpu)
    on_cpu = generate("--step-tokens", 4)
    assert not np.array_equal(api.logits_of(on_cpu), api.logits_of(all_on_gpu))
