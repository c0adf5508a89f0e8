"""Drafts change how many steps a reply takes, and nothing else."""

import shutil

import pytest

from tests.support import api
from tests.support.processes import Processes, wait_until
from tests.support.program import refusal_of
from tests.support.tiny_families import phi3
from tests.support.tiny_model import TinyModel, random_tokens

# Biases keep a random model to three tokens, so that its text repeats itself, but not always.
FEW = {"logit_bias": {20: 17, 21: 15, 22: 15}}
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0, "frequency_penalty": 0.05, **FEW},
    {"temperature": 1, "seed": 3, **FEW},
    {"temperature": 0.7, "seed": 4, "top_k": 2, "repeat_penalty": 1.2, **FEW},
    {"temperature": 1, "seed": 5, "presence_penalty": 1, "frequency_penalty": 0.02},
]
REQUESTS = [
    api.request(random_tokens(60 + 170 * i, seed=i), 200, sampling, logprobs=2)
    for i, sampling in enumerate(SAMPLINGS)
]
NOT_AGAIN = {"presence_penalty": 2, "frequency_penalty": 2, "repeat_penalty": 2}
PASSAGE = random_tokens(300, seed=9)


@pytest.fixture(scope="module")
def plain(tiny, tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("plain")) as processes:
        yield processes.serve(tiny, "--draft-tokens", 0, "--ctx", 2048, workers=1)


@pytest.fixture(scope="module")
def expected(plain):
    choices = [plain.generate(request).choices for request in REQUESTS]
    assert plain.status().load.drafted_tokens == 0
    return choices


def cost_of(server, request):
    """Steps, drafted tokens and accepted ones."""
    before = server.status().load
    server.generate(request)
    after = server.status().load
    fields = ("steps", "drafted_tokens", "accepted_tokens")
    return [getattr(after, field) - getattr(before, field) for field in fields]


@pytest.mark.parametrize("workers", [1, 3])
def test_ngrams_give_the_same_tokens_and_scores(processes, tiny, expected, workers):
    server = processes.serve(tiny, "--ctx", 2048, workers=workers)
    assert [server.generate(request).choices for request in REQUESTS] == expected
    load = server.status().load
    assert 30 < load.accepted_tokens < load.drafted_tokens
    assert [response.choices for response in server.generate_all(REQUESTS)] == expected


def test_a_reply_that_repeats_its_prompt_takes_few_steps(server):
    steps, _, accepted = cost_of(server, api.request(PASSAGE, 300, forced_token_ids=PASSAGE))
    assert accepted > 200 and steps < 100


def test_drafts_stop_when_they_miss(server):
    # Every pair of tokens has come before, and is followed by something else each time.
    misleading = [token for i in range(250) for token in (7, 8, 10 + i)]
    request = api.request(misleading[:30], 720, forced_token_ids=misleading[30:])
    _, drafted, accepted = cost_of(server, request)
    assert drafted - accepted < 60


def test_a_stop_inside_a_draft_ends_the_reply_there(server, plain):
    text = "the quick brown fox jumps over the lazy dog, and runs far away"
    tokenize = api.inference.TokenizeRequest(text=text)
    forced = server.inference.Tokenize(tokenize).ids[1:]
    for limits in [{"max_tokens": 99, "stop": ["dog"]}, {"max_tokens": 23}]:
        request = api.request(text, forced_token_ids=forced, **limits)
        assert cost_of(server, request)[2] > 5
        assert server.generate(request) == plain.generate(request)


def test_accepted_tokens_are_in_the_prefix_cache_and_rejected_ones_are_not(server, plain):
    edited = [5 if i % 40 == 39 else token for i, token in enumerate(PASSAGE)]
    server.generate(api.request(PASSAGE, 300, forced_token_ids=edited, no_prefix_cache=False))
    again = api.request(PASSAGE + edited, 3, logits=True, no_prefix_cache=False)
    response = server.generate(again)
    assert response.usage.cached_tokens == 576
    api.assert_same(response, plain.generate(again))


def test_a_model_that_agrees_has_all_its_drafts_accepted(processes, tiny, plain):
    # Hardly anything repeats under these penalties, so no draft is from n-grams.
    request = api.request(list(range(60)), 100, {"seed": 1, **NOT_AGAIN})
    server = processes.serve(tiny, "--draft", tiny, "--ctx", 2048)
    assert server.generate(request).choices == plain.generate(request).choices
    load = server.status().load
    assert load.accepted_tokens == load.drafted_tokens > 0


def test_a_phi3_draft_takes_the_rope_factors_of_the_served_context(processes, tmp_path):
    path = phi3().write(tmp_path / "phi3.gguf")
    server = processes.serve(path, "--draft", path, "--ctx", 256)

    def request(seed):
        return api.request(list(range(seed, seed + 100)), 20, {"seed": seed, **NOT_AGAIN})

    costs = [cost_of(server, request(seed)) for seed in range(4)]
    assert sum(cost[1] for cost in costs) == sum(cost[2] for cost in costs) > 0


def test_a_model_catches_up_on_long_prompts(processes, tiny, plain):
    request = api.request(random_tokens(1100, seed=2), 100, {"seed": 2, **NOT_AGAIN})
    expected = plain.generate(request).choices
    server = processes.serve(tiny, "--draft", tiny, "--ctx", 2048)

    def has_drafted():
        assert server.generate(request).choices == expected
        # Only its first draft is sure to be made: later ones depend on its speed.
        return server.status().load.accepted_tokens > 1

    wait_until(has_drafted)


def test_a_model_that_disagrees_is_soon_left_alone(processes, tiny, expected, tmp_path):
    stranger = TinyModel(layers=1, seed=77).write(tmp_path / "stranger.gguf")
    server = processes.serve(tiny, "--draft", stranger, "--ctx", 2048)
    assert 0 < cost_of(server, REQUESTS[-1])[1] < 60
    assert [response.choices for response in server.generate_all(REQUESTS)] == expected


def assert_drafts_change_nothing(server):
    edited = [5 if i % 20 == 19 else token for i, token in enumerate(PASSAGE[:60])]
    request = api.request(PASSAGE[:60], 60, forced_token_ids=edited, logprobs=3)
    _, drafted, accepted = cost_of(server, request)
    assert 10 < accepted < drafted
    with_drafts = server.generate(request).choices[0].tokens
    request.logits = True
    assert cost_of(server, request)[1] == 0
    without = server.generate(request).choices[0].tokens
    for token in without:
        token.ClearField("logits")
    assert with_drafts == without


def test_under_an_expert_split(processes, tmp_path):
    model = TinyModel("qwen2moe", types=["Q8_0"]).write(tmp_path / "moe.gguf")
    assert_drafts_change_nothing(processes.serve(model, "--split", "experts"))


def test_on_gpus(emulated, tmp_path):
    shape = {"width": 128, "heads": 2, "kv_heads": 1, "head_size": 64, "context": 512}
    model = TinyModel(**shape, types=["Q4_0"]).write(tmp_path / "gpu.gguf")
    assert_drafts_change_nothing(emulated.serve(model, "--kv-type", "q8_0", "--link", "grpc"))

    server = emulated.serve(model, "--device", "cpu", "--draft", model, "--draft-device", "cuda:0")
    assert cost_of(server, api.request([1, 2, 3], 20, {"temperature": 0, **NOT_AGAIN}))[2] > 0


def test_refusals(tiny, tmp_path):
    other = shutil.copy(tiny, tmp_path / "other.gguf")
    other.write_bytes(other.read_bytes().replace(b"<0x4", b"<0y4"))
    for flags, message in [
        (["--draft", other], "take a smaller model of the same family"),
        (["--draft", tmp_path / "none.gguf"], "none.gguf"),
        (["--draft", tiny, "--draft-tokens", 0], "of no use"),
        (["--draft", tiny, "--draft-device", "tpu"], '"tpu" is not'),
        (["--draft-tokens", 64], "from 0 to 63"),
    ]:
        assert message in refusal_of("run", "-m", tiny, *flags, "hi")
