"""Beam search against exhaustive search, rescoring, and a plain implementation of its rules."""

import itertools
import json

import pytest

from tests.support import api, rest
from tests.support.processes import Processes, wait_until
from tests.support.program import output_of, refusal_of
from tests.support.tiny_model import TinyModel, random_tokens

FOUR_TOKENS = ["a", "<s>", "</s>", "b"]
END = FOUR_TOKENS.index("</s>")
# The beams fork in the middle of one page and grow into the next.
PROMPT = random_tokens(110, seed=1)


def beams(prompt, max_tokens, width, **fields):
    return api.request(prompt, max_tokens, **{"beam_width": width, "n": width} | fields)


def paths_of(response):
    return [[token.id for token in choice.tokens] for choice in response.choices]


def rescore(server, prompt, path):
    """Each token's log-probability, computed as a prompt's and with no cache."""
    request = api.request(prompt + path, 0, score_prompt_from=len(prompt))
    return [token.logprob for token in server.generate(request).prompt_tokens]


@pytest.fixture(scope="module")
def four_tokens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("four")
    with Processes(folder) as started:
        yield started.serve(TinyModel(tokens=FOUR_TOKENS).write(folder / "four.gguf"))


@pytest.mark.parametrize("penalty", [0, 1, 2, -1])
@pytest.mark.parametrize("prompt", [[1], [1, 0, 3], [3, 3, 0, 2, 1]])
def test_a_wide_search_is_exhaustive(four_tokens, prompt, penalty):
    paths = [
        list(path)
        for length in (1, 2, 3)
        for path in itertools.product(range(4), repeat=length)
        if END not in path[:-1] and (length == 3 or path[-1] == END)
    ]
    scored = [(sum(rescore(four_tokens, prompt, p)) / len(p) ** penalty, p) for p in paths]
    found = four_tokens.generate(beams(prompt, 3, 64, length_penalty=penalty, ignore_eos=False))
    scores = [choice.score for choice in found.choices]
    assert len(scores) == 1 + 3 + 36
    assert list(zip(scores, paths_of(found), strict=True)) == sorted(scored, reverse=True)


def search_plainly(server, prompt, max_tokens, width, stop):
    """The rules of docs/serving.md, with every step computed from scratch."""
    live, finished = [(0.0, [])], []
    for length in range(1, max_tokens + 1):
        candidates = []
        for total, path in live:
            (token,) = server.generate(api.request(prompt + path, 1, logprobs=4)).choices[0].tokens
            candidates += [(total + t.logprob, [*path, t.id]) for t in token.top_logprobs]
        live = []
        for rank, (total, path) in enumerate(sorted(candidates, reverse=True)[: 2 * width]):
            text = "".join(FOUR_TOKENS[token] for token in path).replace("<s>", "")
            if path[-1] != END and stop not in text and length < max_tokens:
                live.append((total, path))
            elif rank < width:
                finished.append((total / length, path))
        live = live[:width]
        if len(finished) >= width:
            break
    return [path for _, path in sorted(finished, reverse=True)[:width]]


@pytest.mark.parametrize("width", [2, 3, 5])
def test_a_narrow_search_follows_the_written_rules(four_tokens, width):
    for prompt, stop in itertools.product(([1], [0, 3, 3], [3, 1, 0, 0]), ("aab", "bb")):
        found = four_tokens.generate(beams(prompt, 8, width, stop=[stop], ignore_eos=False))
        assert paths_of(found) == search_plainly(four_tokens, prompt, 8, width, stop)
        assert not any(stop in choice.text for choice in found.choices)


def test_width_one_is_greedy(server):
    for seed in range(4):
        fields = {"ignore_eos": False, "logprobs": 3, "stop": ["a"]}
        prompt = random_tokens(50, seed)
        found = server.generate(beams(prompt, 200, 1, **fields))
        found.choices[0].ClearField("score")
        assert found == server.generate(api.request(prompt, 200, **fields))


def test_scores_are_those_of_the_sequences_rescored(server):
    unstopped = server.generate(beams(PROMPT, 40, 4)).choices[0].text
    stop = next(c for c in unstopped[10:] if c != "\ufffd" and c not in unstopped[:10])
    found = server.generate(beams(PROMPT, 40, 4, logprobs=0, stop=[stop], length_penalty=0.5))
    assert len({tuple(path) for path in paths_of(found)}) == 4
    assert api.inference.FINISH_REASON_STOP in [c.finish_reason for c in found.choices]
    for choice, path in zip(found.choices, paths_of(found), strict=True):
        logprobs = rescore(server, PROMPT, path)
        assert [token.logprob for token in choice.tokens] == logprobs
        assert choice.score == sum(logprobs) / len(path) ** 0.5
        assert stop not in choice.text
    assert found.usage.completion_tokens == sum(map(len, paths_of(found)))


@pytest.mark.parametrize("kv_type", ["f16", "q8_0", "q4_0"])
def test_any_split_any_traffic_and_any_pool_give_the_same_beams(processes, tmp_path, kv_type):
    model = TinyModel(layers=3, experts=7, types=["Q8_0"]).write(tmp_path / "moe.gguf")
    requests = [beams(PROMPT, 30, width, logprobs=2) for width in (2, 7, 16)]
    requests.append(api.request(PROMPT, 60, {"seed": 1, "repeat_penalty": 1.1}, n=5, logprobs=0))
    alone = processes.serve(model, "--kv-type", kv_type, workers=1)
    expected = [alone.generate(request) for request in requests]
    for flags in (("--split", "experts"), ("--kv-tokens", 512), ("--max-sequences", 3)):
        server = processes.serve(model, "--kv-type", kv_type, *flags, workers=3)
        assert server.generate_all(requests) == expected
        assert flags[0] == "--split" or server.status().load.preemptions > 0
        server.await_idle()


def test_beams_that_outnumber_the_free_slots_hold_up_nobody(processes, tiny, server):
    crowded = processes.serve(tiny, "--max-sequences", 4)
    endless = crowded.stream(api.request("a", 30000))
    next(endless)
    assert crowded.generate(beams(PROMPT, 9, 6)) == server.generate(beams(PROMPT, 9, 6))
    assert crowded.status().load.running_requests == 1


def test_beams_on_gpus(emulated, tmp_path):
    shape = {"width": 64, "inner": 64, "heads": 2, "kv_heads": 1, "head_size": 64}
    model = TinyModel(**shape, types=["Q4_0"]).write(tmp_path / "gpu.gguf")
    prompt = random_tokens(260, seed=2)
    server = emulated.serve(model, "--kv-type", "q8_0", "--ctx", 512)
    found = server.generate(beams(prompt, 5, 3, logprobs=0))
    for choice, path in zip(found.choices, paths_of(found), strict=True):
        assert [token.logprob for token in choice.tokens] == rescore(server, prompt, path)


def test_beams_share_the_prompts_pages_and_read_them_once(processes, tiny):
    server = processes.serve(tiny)

    def pages_read():
        wait_until(lambda: server.status().workers[0].steps == server.status().load.steps)
        return server.status().workers[0].pages_read

    def run(max_tokens, width):
        before = pages_read()
        server.generate(beams(random_tokens(1024, seed=3), max_tokens, width))
        return pages_read() - before, server.status().load.kv_tokens_peak

    # Each of ten more steps reads the prompt's 16 pages, and one page for each beam.
    assert run(11, 16)[0] - run(1, 16)[0] == 10 * (16 + 16)
    assert run(128, 5)[1] <= 1.5 * run(128, 1)[1]


def test_over_http_and_from_the_command_line(server, client):
    expected = server.generate(beams("the", 12, 4, n=3, length_penalty=2, ignore_eos=False)).choices
    extra = {"beam_width": 4, "length_penalty": 2}
    reply = rest.both_ways(
        client.completions.create, prompt="the", max_tokens=12, n=3, logprobs=1, extra_body=extra
    )
    assert [(c.text, c.score) for c in reply.choices] == [(c.text, c.score) for c in expected]
    flags = ("--server", server.address, "--raw", "-n", 12, "--beams", 4, "--length-penalty", 2)
    assert output_of("run", *flags, "the") == expected[0].text.replace("\r", "\n") + "\n"
    assert "top_k cannot be combined" in refusal_of("run", *flags, "--top-k", 3, "the")

    flags = ("--server", server.address, "-p", 130, "-n", 8, "-r", 1, "--beams", "1,4", "--json")
    rows = json.loads(output_of("bench", *flags))
    assert [(row["test"], row.get("kv_tokens")) for row in rows] == [
        ("pp130", None),
        ("tg8b1", 3 * 64),
        ("tg8b4", 6 * 64),
    ]
