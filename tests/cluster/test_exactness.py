"""A request's logits are the same bits whatever the split, the batch and the cache's history."""

import numpy as np
import pytest

from tests.support import api
from tests.support.processes import Processes, wait_until
from tests.support.program import refusal_of
from tests.support.tiny_model import ALL_TYPES, CODEBOOK_TYPES, TinyModel, random_tokens

# Attention splits its keys every 256, so the prompt crosses the ends of seven splits and decoding
# crosses an eighth. The reply is longer than a page, so that it must grow into a new one.
PROMPT = random_tokens(2000, seed=1)
REPLY = 70
SAMPLING = {
    "temperature": 1,
    "seed": 5,
    "top_p": 0.95,
    "repeat_penalty": 1.1,
    "presence_penalty": 1,
}
SUBJECT = api.request(PROMPT, REPLY, SAMPLING, logits=True, score_prompt_from=1)


def other(i, max_tokens):
    return api.request(random_tokens(1 + 9 * i, seed=100 + i), max_tokens + i)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its matrices are of every type, so every kernel takes part."""
    shape = {"layers": 7, "width": 256, "inner": 512, "heads": 4, "kv_heads": 2, "head_size": 64}
    model = TinyModel(**shape, types=ALL_TYPES + CODEBOOK_TYPES)
    return model.write(tmp_path_factory.mktemp("exact") / "all.gguf")


@pytest.fixture(scope="module")
def alone(model):
    with Processes(model.parent) as processes:
        response = processes.serve(model, "--threads", 1, workers=1).generate(SUBJECT)
    assert api.logits_of(response).shape[0] == len(PROMPT) - 1 + REPLY
    assert len(set(api.ids_of(response))) > REPLY / 2
    return response


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_any_workers_and_threads(processes, model, alone, workers, threads):
    server = processes.serve(model, "--threads", threads, workers=workers)
    assert [worker.threads for worker in server.status().workers] == [threads] * workers
    api.assert_same(server.generate(SUBJECT), alone)


def test_workers_with_different_instruction_sets(processes, model, alone):
    refusal = refusal_of("worker", "--join", "127.0.0.1:1", "--instruction-set", "mmx")
    sets = refusal.strip().split("it has ")[1].split(", ")
    server = processes.expect(model, len(sets), "--ctx", 4096)
    for name in sets:
        processes.join(server.address, name, "--instruction-set", name)
    api.assert_same(server.ready().generate(SUBJECT), alone)


@pytest.mark.parametrize("chunk", [1, 2, 3, 5, 8, 9, 17, 33, 63, 65, 129, 513, 1700])
def test_any_prefill_chunk(processes, model, alone, chunk):
    server = processes.serve(model, "--step-tokens", chunk, "--threads", 1 + chunk % 2)
    api.assert_same(server.generate(SUBJECT), alone)
    assert server.status().load.steps == -(-len(PROMPT) // chunk) + REPLY - 1


def test_decoding_gives_the_bits_of_prefill(processes, model, alone):
    whole = api.request(PROMPT + api.ids_of(alone), 0, logits=True, score_prompt_from=1)
    scored = processes.serve(model).generate(whole)
    assert np.array_equal(*(api.logits_of(r).view(np.uint32) for r in (scored, alone)))


@pytest.mark.parametrize("workers", [1, 3])
def test_among_15_other_requests(processes, model, alone, workers):
    server = processes.serve(model, workers=workers)
    others = [server.stream(other(i, 3000)) for i in range(15)]
    wait_until(lambda: server.status().load.running_requests == 15)
    response = server.generate(SUBJECT)
    assert server.status().load.running_requests == len(others)
    api.assert_same(response, alone)


def test_after_preemption(processes, model, alone):
    # The pool holds both at first. The older request's growth then takes the subject's pages.
    server = processes.serve(model, "--kv-tokens", 2048 + 128, "--lease", 300)
    with server.paused():
        older = server.stream(api.request(random_tokens(60, seed=2), 600))
        wait_until(lambda: server.status().load.running_requests == 1)
        subject = server.inference.Generate.future(SUBJECT)
        wait_until(lambda: server.status().load.running_requests == 2)
    api.assert_same(subject.result(), alone)
    assert server.status().load.preemptions > 0
    assert len(list(older)) == 600


def test_without_mul_mat_q(processes, model, alone):
    one = processes.serve(model, "--no-mul-mat-q", workers=1).generate(SUBJECT)
    three = processes.serve(model, "--no-mul-mat-q", "--step-tokens", 37, workers=3)
    api.assert_same(three.generate(SUBJECT), one)
    assert not np.array_equal(api.logits_of(one), api.logits_of(alone))
