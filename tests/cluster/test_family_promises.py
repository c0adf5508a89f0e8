"""Every promise holds for the families with other caches, routing and tensors than Llama's."""

import pytest

from tests.support import api
from tests.support.oracle import median_distance
from tests.support.processes import Processes, wait_until
from tests.support.tiny_families import FAMILIES, gemma3
from tests.support.tiny_model import random_tokens

PROMPT = random_tokens(600, seed=1)
SAMPLING = {"temperature": 1, "seed": 5, "repeat_penalty": 1.1}
SUBJECT = api.request(PROMPT, 70, SAMPLING, logits=True, score_prompt_from=1)
# Its reply repeats its prompt but for a few tokens, so drafts are accepted whole and in part.
EDITED = [5 if i % 23 == 22 else token for i, token in enumerate(PROMPT[:200])]
REPEATING = api.request(PROMPT[:200], 200, forced_token_ids=EDITED, logprobs=2)
LONG = api.request(PROMPT[:150], 500, SAMPLING, logprobs=1)
BEAMS = api.request(PROMPT[:190], 80, beam_width=4, logprobs=0)
SAMPLES = api.request(PROMPT[:150], 20, SAMPLING, n=3, logprobs=0)


class Family:
    """A model, and its answers on one thread with nothing else to do."""

    def __init__(self, name, folder, processes):
        model = FAMILIES[name](types=["Q8_0", "F16", "Q4_1"])
        self.has_experts = model.experts > 0
        self.path = model.write(folder / "model.gguf")
        self.plain = processes.serve(self.path, "--threads", 1, "--draft-tokens", 0, workers=1)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    with Processes(folder) as processes:
        yield Family(request.param, folder, processes)


def test_any_split_batch_and_chunk(processes, family):
    alone = family.plain.generate(SUBJECT)
    assert len(set(api.ids_of(alone))) > 20
    whole = api.request(PROMPT + api.ids_of(alone), 0, logits=True, score_prompt_from=1)
    assert (api.logits_of(family.plain.generate(whole)) == api.logits_of(alone)).all()

    others = [api.request(random_tokens(1 + 40 * i, seed=i), 100) for i in range(6)]
    splits = [("layers", 37), ("experts", 200)] if family.has_experts else [("layers", 37)]
    for split, chunk in splits:
        server = processes.serve(family.path, "--split", split, "--step-tokens", chunk)
        api.assert_same(server.generate_all([*others, SUBJECT])[-1], alone)


def test_prefixes_drafts_samples_and_beams(processes, family):
    server = processes.serve(family.path)

    def cached_tokens(prompt):
        request = api.request(prompt, 4, SAMPLING, logits=True, no_prefix_cache=False)
        response = server.generate(request)
        request.no_prefix_cache = True
        api.assert_same(response, family.plain.generate(request))
        return response.usage.cached_tokens

    assert cached_tokens(PROMPT) == 0
    assert cached_tokens([*PROMPT, 5, 6, 7]) == 576
    # The first to part ways there may have to leave a checkpoint for the next.
    assert cached_tokens([*PROMPT[:200], *PROMPT[:300]]) in (0, 192)
    assert cached_tokens([*PROMPT[:200], *PROMPT[1:300]]) == 192

    assert server.generate(REPEATING).choices == family.plain.generate(REPEATING).choices
    load = server.status().load
    assert 50 < load.accepted_tokens < load.drafted_tokens

    # With one slot there is nothing to fork from, so each sequence is computed from its start.
    unshared = processes.serve(family.path, "--max-sequences", 1, "--draft-tokens", 0, workers=1)
    before = load.computed_tokens
    assert server.generate(SAMPLES).choices == unshared.generate(SAMPLES).choices
    for beam in server.generate(BEAMS).choices:
        ids = [token.id for token in beam.tokens]
        forced = api.request(PROMPT[:190], len(ids), forced_token_ids=ids, logprobs=0)
        scores = [token.logprob for token in unshared.generate(forced).choices[0].tokens]
        assert [token.logprob for token in beam.tokens] == scores
    assert server.status().load.computed_tokens - before < 150 + 3 * 25 + 190 + 4 * 80


def test_preemption_and_a_killed_worker(processes, family):
    expected = family.plain.generate(LONG).choices
    split = "experts" if family.has_experts else "layers"
    server = processes.expect(family.path, 2, "--kv-tokens", 1024, "--split", split, "--lease", 300)
    workers = {name: processes.join(server.address, name) for name in "ab"}
    assert [response.choices for response in server.ready().generate_all([LONG] * 3)] == [
        expected
    ] * 3
    assert server.status().load.preemptions > 0

    before = server.status().load.steps
    reply = server.inference.Generate.future(LONG)
    wait_until(lambda: server.status().load.steps > before + 10)
    with server.paused():
        assert server.status().load.running_requests == 1
        workers[server.status().workers[0].name].kill()
    assert reply.result().choices == expected
    assert server.status().epoch == 2


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_as_a_draft_model(processes, tmp_path, name):
    path = FAMILIES[name]().write(tmp_path / "model.gguf")
    # Hardly anything repeats under these penalties, so no draft is from n-grams.
    penalties = {"presence_penalty": 2, "frequency_penalty": 2, "repeat_penalty": 2}
    server = processes.serve(path, "--draft", path)
    server.generate(api.request(list(range(110)), 100, {"seed": 1, **penalties}))
    load = server.status().load
    assert load.accepted_tokens == load.drafted_tokens > 0


@pytest.mark.parametrize(
    "name", ["gemma2", "gemma3", "glm4moe", "gpt-oss", "deepseek2", "qwen3next"]
)
def test_emulated_gpus_agree_with_each_other_and_the_cpu(processes, emulated, tmp_path, name):
    options = {"layers": 3, "heads": 2, "kv_heads": 1, "head_size": 64, "types": ["F16"]}
    if name == "deepseek2":
        options |= {"rank": 128, "rotated": 64, "layers": 2}
    if name in ("gemma2", "gemma3", "gpt-oss"):
        options["settings"] = {"attention.sliding_window": 40}
    model = FAMILIES[name](**options)
    path = model.write(tmp_path / "model.gguf")
    forced = {"forced_token_ids": PROMPT[130:136], "logits": True, "score_prompt_from": 1}
    request = api.request(PROMPT[:130], 6, **forced)
    on_gpus = ("--device", "cuda", "--ctx", 192)
    alone = emulated.serve(path, *on_gpus, workers=1).generate(request)
    on_cpu = processes.serve(path, "--ctx", 192, workers=1).generate(request)
    assert median_distance(api.logits_of(alone), api.logits_of(on_cpu)) < 0.005

    split = "experts" if model.experts else "layers"
    server = emulated.serve(path, *on_gpus, "--split", split, "--step-tokens", 37)
    api.assert_same(server.generate(request), alone)
    drafted = api.request(PROMPT[:40], 40, forced_token_ids=EDITED[:40], logprobs=0)
    scored = api.request(PROMPT[:40] + EDITED[:40], 0, logprobs=0, score_prompt_from=40)
    scores = [token.logprob for token in server.generate(scored).prompt_tokens]
    assert [token.logprob for token in server.generate(drafted).choices[0].tokens] == scores


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_questions_about_a_document_that_fills_the_pool(processes, tmp_path, name):
    model = FAMILIES[name](layers=3, heads=2, kv_heads=1, width=32, inner=32)
    server = processes.serve(model.write(tmp_path / "model.gguf"), "--kv-tokens", 4096, workers=1)
    document = random_tokens(2560, seed=2)
    prompts = [document + random_tokens(128, seed) for seed in (3, 4, 5)]
    replies = [server.generate(api.request(p, 70, no_prefix_cache=False)) for p in prompts]
    assert [reply.usage.cached_tokens for reply in replies] == [0, 1600, 2560]


def test_windows_free_their_pages(processes, tmp_path):
    """One sequence fills a pool that has far fewer pages for the six layers with windows."""
    model = gemma3(context=8192, heads=2, kv_heads=1, width=32, inner=32)
    server = processes.serve(model.write(tmp_path / "model.gguf"), "--kv-tokens", 8192, workers=1)
    layer_bytes = 8192 * 2 * model.head_size * 2
    assert server.status().workers[0].cache_bytes < (1 + 6 * 0.4) * layer_bytes
    assert len(api.ids_of(server.generate(api.request(random_tokens(8100, seed=1), 92)))) == 92
