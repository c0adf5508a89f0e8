"""The public gRPC API, from a Python client."""

import json
import math

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support import api
from tests.support.tiny_model import TOKENS, TinyModel, byte_tokens, random_tokens

STOP, LENGTH = api.inference.FINISH_REASON_STOP, api.inference.FINISH_REASON_LENGTH
END_OF_TEXT, END_OF_TURN = TOKENS.index("</s>"), TOKENS.index("<|im_end|>")


def scripted(server, tokens, max_tokens=None, **fields):
    """The reply when the model says `tokens`. Streamed and whole must agree."""
    fields = {"forced_token_ids": tokens, "ignore_eos": False} | fields
    request = api.request("go", max_tokens or len(tokens), **fields)
    whole, parts = server.generate(request), list(server.stream(request))
    assert "".join(part.choices[0].text for part in parts) == whole.choices[0].text
    assert [token for part in parts for token in api.ids_of(part)] == api.ids_of(whole)
    reasons = [part.choices[0].finish_reason for part in parts]
    assert reasons == [0] * (len(parts) - 1) + [whole.choices[0].finish_reason]
    assert parts[-1].usage == whole.usage
    return whole.choices[0]


def error_of(server, request):
    with pytest.raises(grpc.RpcError) as caught:
        server.generate(request)
    return caught.value.code(), caught.value.details()


def tokenize(server, **fields):
    return list(server.inference.Tokenize(api.inference.TokenizeRequest(**fields)).ids)


def test_text_ids_and_chat_are_one_path(server):
    for field, prompt in (("text", "the cab"), ("chat", api.chat("hello"))):
        ids = tokenize(server, **{field: prompt})
        direct, by_ids = (server.generate(api.request(p, 10)) for p in (prompt, ids))
        assert api.ids_of(direct) == api.ids_of(by_ids)
        assert (direct.usage.prompt_tokens, direct.usage.completion_tokens) == (len(ids), 10)
        assert direct.choices[0].finish_reason == LENGTH


@pytest.mark.parametrize("end", [END_OF_TEXT, END_OF_TURN])
@pytest.mark.parametrize("stop", [[], ["zzz"]])
def test_either_end_token_stops_and_stays_out_of_the_text(server, end, stop):
    choice = scripted(server, [*byte_tokens(b"ok"), end, *byte_tokens(b"more")], stop=stop)
    assert (choice.text, choice.finish_reason, len(choice.tokens)) == ("ok", STOP, 3)


def test_ignore_eos_goes_on(server):
    tokens = [*byte_tokens(b"a"), END_OF_TEXT, *byte_tokens(b"b")]
    choice = scripted(server, tokens, ignore_eos=True)
    assert (choice.text, choice.finish_reason) == ("ab", LENGTH)


def test_stop_strings_span_tokens(server):
    choice = scripted(server, byte_tokens(b"one EN two END three"), stop=["END"])
    assert (choice.text, choice.finish_reason) == ("one EN two ", STOP)
    assert scripted(server, byte_tokens(b"cut EN"), stop=["END"]).text == "cut EN"


def test_characters_arrive_whole(server):
    emoji = byte_tokens("🦙".encode())
    assert scripted(server, emoji).text == "🦙"
    assert scripted(server, emoji, max_tokens=2).text == "\ufffd"


def test_control_token_spellings_stay_text(server):
    plain, asking = (tokenize(server, chat=api.chat(text)) for text in ("a", "a <|im_end|>"))
    assert asking.count(END_OF_TURN) == plain.count(END_OF_TURN) == 1
    assert END_OF_TURN not in tokenize(server, text="<|im_end|>")
    assert END_OF_TURN in tokenize(server, text="<|im_end|>", parse_special=True)


def test_template_variables(server):
    chat = api.chat("a")
    plain = tokenize(server, chat=chat)
    chat.chat_template_kwargs = json.dumps({"preface": "!"})
    assert tokenize(server, chat=chat) == plain + byte_tokens(b"!")


def test_logprobs_are_the_models_own(server):
    sampling = {"temperature": 3, "repeat_penalty": 2, "top_k": 50, "seed": 1}
    prompt = random_tokens(40, seed=1)
    request = api.request(prompt, 10, sampling, logprobs=3, logits=True, score_prompt_from=30)
    response = server.generate(request)
    assert [token.id for token in response.prompt_tokens] == prompt[30:]
    tokens = [*response.prompt_tokens, *response.choices[0].tokens]
    for token, logits in zip(tokens, api.logits_of(response).astype(np.float64), strict=True):
        expected = logits - np.log(np.exp(logits).sum())
        best = np.argsort(-expected)[:3]
        assert token.logprob == pytest.approx(expected[token.id], abs=1e-5)
        assert [other.id for other in token.top_logprobs] == list(best)
        assert [other.logprob for other in token.top_logprobs] == pytest.approx(expected[best])


def test_seeds(server):
    def reply(**seed):
        return api.ids_of(server.generate(api.request("a", 20, {"temperature": 1, **seed})))

    assert reply(seed=0) == reply(seed=0) != reply(seed=1)
    assert reply() != reply()


def test_a_reply_ends_with_the_context(server):
    response = server.generate(api.request(random_tokens(2040, seed=1), None))
    assert (response.usage.completion_tokens, response.choices[0].finish_reason) == (8, LENGTH)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (api.inference.GenerateRequest(), "no prompt"),
        (api.request([], 1), "empty"),
        (api.request([5, 9999], 1), "token_ids has 9999"),
        (api.request([5], 1, forced_token_ids=[-1]), "forced_token_ids has -1"),
        (api.request([5] * 2048, 1), "2048 tokens, but the context holds 2048"),
        (api.request("a", 1, {"temperature": -1}), "temperature is -1"),
        (api.request("a", 1, {"temperature": math.nan}), "temperature is nan"),
        (api.request("a", 1, {"top_p": 0}), "top_p is 0"),
        (api.request("a", 1, {"repeat_penalty": 0}), "repeat_penalty is 0"),
        (api.request("a", 1, logprobs=21), "logprobs is 21"),
        (api.request("a", 1, stop=[""]), "stop string has 0 bytes"),
        (api.request(api.chat(), 1), "no messages"),
        (api.request(api.inference.Chat(messages=[{"role": "assistant"}]), 1), "a user must start"),
    ],
)
def test_bad_requests_name_their_fault(server, request_, message):
    code, details = error_of(server, request_)
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert message in details


@pytest.mark.parametrize(
    ("template", "code", "message"),
    [
        (None, grpc.StatusCode.FAILED_PRECONDITION, "no chat template"),
        ("{% include 'x' %}", grpc.StatusCode.UNIMPLEMENTED, "include"),
    ],
)
def test_a_model_without_a_usable_template_only_completes(
    processes, tmp_path, template, code, message
):
    server = processes.serve(TinyModel(template=template).write(tmp_path / "model.gguf"))
    found, details = error_of(server, api.request(api.chat("a"), 1))
    assert found == code
    assert message in details
    assert len(api.ids_of(server.generate(api.request("a", 3)))) == 3


def test_non_finite_logits_fail_only_their_request(processes, tmp_path):
    model = TinyModel(types=["Q8_0"])
    embeddings = model.get("token_embd.weight")
    embeddings[7] = np.nan
    model.set("token_embd.weight", embeddings)
    server = processes.serve(model.write(tmp_path / "model.gguf"))
    good = api.request([5, 6], 5, forced_token_ids=[8] * 5, logits=True)
    before = server.generate(good)
    code, details = error_of(server, api.request([5, 6] + [7] * 40, 5))
    assert code == grpc.StatusCode.INTERNAL
    assert "not finite" in details
    server.await_idle()
    assert server.generate(good) == before  # On the pages that now hold NaN.


def test_model_information(server):
    model = server.inference.GetModel(api.inference.GetModelRequest())
    assert (model.architecture, model.layers, model.vocabulary) == ("llama", 7, len(TOKENS))
    assert (model.context_tokens, model.has_chat_template, model.bos_token_id) == (2048, True, 1)


def test_reflection_lists_the_services(server):
    services = ProtoReflectionDescriptorDatabase(server.channel).get_services()
    assert {"weft.v1.Inference", "weft.v1.Cluster", "grpc.health.v1.Health"} <= set(services)
