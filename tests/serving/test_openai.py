"""OpenAI's API through its official client, on the tiny model."""

import functools
import os
import re
import signal

import openai
import pytest

from tests.support import api, rest
from tests.support.rest import both_ways, script, user
from tests.support.tiny_model import TOKENS, byte_tokens, random_tokens


@pytest.fixture
def chat(client):
    return functools.partial(both_ways, client.chat.completions.create)


@pytest.fixture
def complete(client):
    return functools.partial(both_ways, client.completions.create)


def test_models(client):
    (model,) = client.models.list()
    assert (model.id, model.max_model_len) == ("tiny", 2048)
    assert client.models.retrieve("tiny") == model
    with pytest.raises(openai.NotFoundError, match='not "a b/é"') as caught:
        client.models.retrieve("a b/é")
    assert caught.value.code == "model_not_found"


def test_http_and_grpc_give_the_same_reply(server, chat):
    sampling = {"temperature": 0.9, "top_p": 0.9, "frequency_penalty": 0.3, "presence_penalty": 0.2}
    own = {"top_k": 30, "min_p": 0.01, "repeat_penalty": 1.2}
    extra = own | {"ignore_eos": True}
    reply = chat(messages=user("a"), max_tokens=30, logprobs=True, extra_body=extra, **sampling)
    request = api.request(api.chat("a"), 30, sampling | own | {"seed": 1}, logprobs=0)
    (expected,) = server.generate(request).choices
    assert reply.choices[0].message.content == expected.text
    logprobs = reply.choices[0].logprobs.content
    assert [(t.logprob, bytes(t.bytes)) for t in logprobs] == [
        (t.logprob, t.piece) for t in expected.tokens
    ]


def test_a_character_of_four_tokens_arrives_whole_or_is_cut_cleanly(client, chat):
    fields = {"messages": user("a"), "extra_body": script("🧵"), "logprobs": True}
    stream = client.chat.completions.create(model="any", stream=True, **fields)
    assert [text for chunk in stream if (text := chunk.choices[0].delta.content)] == ["🧵"]
    (cut,) = chat(max_tokens=2, **fields).choices
    assert (cut.message.content, cut.finish_reason) == ("\ufffd", "length")
    assert [(t.token, t.bytes) for t in cut.logprobs.content] == [
        ("bytes:\\xf0", [0xF0]),
        ("bytes:\\x9f", [0x9F]),
    ]


def test_random_bytes_at_a_high_temperature_stream_as_they_come_whole(chat, complete):
    fields = {"temperature": 2, "n": 4, "max_tokens": 150, "stop": ["ab", "\x01"]}
    assert len(chat(messages=user("a"), logprobs=True, top_logprobs=3, **fields).choices) == 4
    reasons = {c.finish_reason for c in complete(prompt=["a", "b"], logprobs=2, **fields).choices}
    assert reasons == {"stop", "length"}


def test_content_as_parts_is_the_same_in_every_role(chat):
    def reply(wrap):
        roles = ("system", "developer", "user", "assistant", "tool")
        whole = chat(messages=[{"role": r, "content": wrap("a b")} for r in roles], max_tokens=8)
        return whole.choices, whole.usage

    assert reply(lambda text: text) == reply(lambda text: [{"type": "text", "text": text}])
    two_parts = reply(lambda text: [{"type": "text", "text": text}] * 2)
    assert two_parts == reply(lambda text: f"{text}\n{text}")


def test_n_samples_are_independent_repeatable_and_share_the_prompt(server, chat):
    fields = {"messages": user("a" * 300), "max_completion_tokens": 4, "temperature": 1.5}
    alone = chat(**fields)
    before = server.status().load.computed_tokens
    reply = chat(n=3, **fields)
    assert server.status().load.computed_tokens - before == 2 * (alone.usage.prompt_tokens + 11)
    assert [(c.index, c.finish_reason) for c in reply.choices] == [(i, "length") for i in range(3)]
    assert len({choice.message.content for choice in reply.choices}) == 3
    assert reply.choices[0] == alone.choices[0]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        alone.usage.prompt_tokens,
        12,
    )
    assert chat(n=3, seed=-2, **fields).choices != reply.choices


def test_echo_scores_the_prompt(server, complete):
    prompt = "the é b" * 30
    (choice,) = complete(prompt=prompt, echo=True, logprobs=1, max_tokens=0).choices
    scored = server.generate(api.request(prompt, 0, score_prompt_from=0)).prompt_tokens
    found = choice.logprobs
    assert (choice.text, choice.finish_reason) == (prompt, "length")
    assert found.token_logprobs == [None] + [token.logprob for token in scored]
    assert found.top_logprobs[0] is None
    assert len(found.tokens) == len(found.token_logprobs)
    _, _, *rows = zip(found.tokens, found.text_offset, found.top_logprobs, strict=True)
    for token, offset, top in rows:
        assert token in top
        assert token.startswith("bytes:") or prompt[offset:].startswith(token)


def test_echo_comes_before_each_choice(complete):
    prompt = byte_tokens("é".encode() * 100)
    reply = complete(prompt=prompt, echo=True, logprobs=0, n=2, extra_body=script("xy"))
    for choice in reply.choices:
        assert choice.text == "é" * 100 + "xy"
        assert choice.logprobs.tokens[-3:] == ["x", "y", "</s>"]
        assert choice.logprobs.text_offset[-3:] == [100, 101, 102]


def test_a_list_of_prompts_is_answered_in_order(complete):
    prompts = [random_tokens(length, seed=length) for length in (90, 1, 7)]
    together = complete(prompt=prompts, n=2)
    alone = [complete(prompt=prompt, n=2) for prompt in prompts]
    assert [c.index for c in together.choices] == list(range(6))
    assert [c.text for c in together.choices] == [c.text for one in alone for c in one.choices]
    assert together.usage.total_tokens == sum(one.usage.total_tokens for one in alone)
    assert complete(prompt="a", extra_body={"ignore_eos": True}).usage.completion_tokens == 16


def test_stop_strings_and_logit_bias(complete):
    (stopped,) = complete(prompt="a", stop="lo w", extra_body=script("hello world")).choices
    assert (stopped.text, stopped.finish_reason) == ("hel", "stop")
    assert complete(prompt="a", logit_bias={TOKENS.index("q"): 100}).choices[0].text == "q" * 16
    greedy = {"prompt": "a", "temperature": 0, "max_tokens": 1, "logprobs": 0}
    ended = complete(logit_bias={rest.END: 100}, **greedy).choices[0]
    assert (ended.text, ended.finish_reason) == ("", "stop")
    assert ended.logprobs.token_logprobs[0] < -1


def test_cached_tokens_are_reported(client):
    def cached():
        reply = client.completions.create(model="any", prompt=random_tokens(200, seed=77))
        return reply.usage.prompt_tokens_details.cached_tokens

    assert [cached(), cached()] == [0, 192]


IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": user(IMAGE)}, r'messages\[0\].content\[0\] is of type "image_url"'),
        ({"messages": user(None)}, r"messages\[0\].content is required"),
        ({"messages": []}, "no messages"),
        ({"messages": "a"}, "messages must be an array, but is of type string"),
        ({"messages": [None]}, r"messages\[0\] is required"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "a user must start"),
        ({"temperature": -1}, "temperature is -1"),
        ({"temperature": 1e300}, "temperature is inf"),
        ({"top_p": "1"}, "top_p must be a number"),
        ({"n": 0}, "n is 0, but must be a whole number from 1 to 128"),
        ({"max_tokens": 1.5}, "max_tokens is 1.5"),
        ({"seed": 2**64}, "seed must be"),
        ({"stop": ["a"] * 65}, "stop has 65 strings"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"type": "array"}}},
            "json_schema.type is not supported",
        ),
        ({"top_logprobs": 2}, "top_logprobs needs logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs is 21"),
        ({"logit_bias": {"a": 1}}, "logit_bias must map token ids"),
        ({"logit_bias": {"99999": 1}}, "logit_bias has 99999"),
        ({"logit_bias": {"9": 101}}, "from -100 to 100"),
        ({"response_format": {"type": "xml"}}, "response_format.type must be"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema is required"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": [{"type": "custom"}]}, r'tools\[0\].type must be "function"'),
        ({"functions": []}, "functions is not supported: use tools"),
        ({"reasoning_effort": "low"}, "reasoning_effort is not supported"),
        ({"modalities": ["audio"]}, r"modalities\[0\] must be"),
        ({"store": True}, "store is not supported"),
        ({"echo": True}, "echo is not supported"),
        ({"temprature": 1}, "temprature is not supported"),
        ({"beam_width": 2, "top_p": 0.5}, "top_p cannot be combined with beam_width"),
        ({"beam_width": 2, "n": 3}, "n is 3, but beam_width is only 2"),
        ({"length_penalty": 2}, "length_penalty needs beam_width"),
    ],
)
def test_a_bad_chat_field_is_named(client, fields, message):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="any", messages=user("a"), extra_body=fields)
    assert caught.value.type == "invalid_request_error"
    assert re.search(message, caught.value.body["message"])


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": [1, "a"]}, "prompt[1]"),
        ({"prompt": ["a", None]}, "prompt[1]"),
        ({"prompt": [[-1]]}, "prompt[0][0]"),
        ({"prompt": ["a"] * 257}, "prompt"),
        ({"prompt": []}, None),
        ({"prompt": [99999]}, None),
        ({"suffix": "b"}, "suffix"),
        ({"best_of": 2}, "best_of"),
        ({"logprobs": True}, "logprobs"),
    ],
)
def test_a_bad_completion_field_is_named(client, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model="any", prompt="a", extra_body=fields)
    assert caught.value.param == param


def test_fields_that_change_nothing_are_accepted(chat, complete):
    nothing = {"user": "u", "metadata": {"a": "b"}, "store": False, "stop": None, "audio": None}
    fields = {"messages": user("a"), "max_tokens": 4}
    assert chat(**fields, **nothing).choices == chat(**fields).choices
    greedy = complete(prompt="a", temperature=0).choices
    assert complete(prompt="a", best_of=1, suffix="", stop=[""], top_p=0).choices == greedy


def test_an_overlong_prompt_gets_a_400_even_in_a_stream(server, client):
    for prompt in ([1] * 2048, [[1], [1] * 2048]):
        with pytest.raises(openai.BadRequestError, match="context holds 2048") as caught:
            client.completions.create(model="any", prompt=prompt, stream=True, max_tokens=2000)
        assert caught.value.code == "context_length_exceeded"
    server.await_idle()


def test_a_later_failure_makes_the_client_raise(processes, tiny):
    server = processes.serve(tiny, "--grace", 0)
    stream = rest.client_of(server).completions.create(
        model="any", prompt="a", stream=True, max_tokens=30000, extra_body={"ignore_eos": True}
    )
    next(stream)
    for worker in server.status().workers:
        os.kill(worker.pid, signal.SIGKILL)
    with pytest.raises(openai.APIError, match="local-"):
        list(stream)
    assert rest.fetch(server, "/health")[0] == 503
    assert rest.fetch(server, "/live")[0] == 200
