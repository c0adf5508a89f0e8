"""Input past each stated limit is refused, by a coordinator whose memory is capped."""

import json

import grpc
import pytest

from tests.support import api, rest
from tests.support.processes import Processes, memory_of
from tests.support.rest import user
from tests.support.tiny_model import byte_tokens

pytestmark = pytest.mark.unsanitized

MIB = 1 << 20
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
GREEDY_TEMPLATE = "{% for _ in range(messages|length) %}{{ messages[0].content }}{% endfor %}"


@pytest.fixture(scope="module")
def capped(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("capped")
    (folder / "template").write_text(GREEDY_TEMPLATE)
    flags = ("--ctx", 2048, "--chat-template", folder / "template")
    with Processes(folder) as started:
        server = started.serve(tiny, *flags, prefix=("prlimit", f"--data={2048 * MIB}"))
        yield server
        assert len(api.ids_of(server.generate(api.request("a", 3)))) == 3
        print("peak:", memory_of(server.process.pid, "VmHWM") / MIB)


def with_schema(schema):
    return {
        "prompt": "a",
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }


def ambiguous():
    """Each bracket doubles the readings of what has been written."""
    twice = [{"prefixItems": [{"$ref": "#"}, {"const": i}], "minItems": 2} for i in (1, 2)]
    return with_schema({"anyOf": [*twice, {"type": "null"}]}) | {
        "max_tokens": 200,
        "logit_bias": {str(byte_tokens(b"[")[0]): 100},
    }


def tools(count):
    return [{"type": "function", "function": {"name": f"f{i}"}} for i in range(count)]


CASES = {
    "the body is over": lambda: (COMPLETIONS, b" " * (33 * MIB)),
    "the header is over": lambda: ("/" + "a" * 70_000, None),
    "more than 64 levels": lambda: (COMPLETIONS, b"[" * (30 * MIB)),
    "more than 4096 members": lambda: (COMPLETIONS, {str(i): 0 for i in range(5000)}),
    "more than 2097152 values": lambda: (COMPLETIONS, {"prompt": [[]] * (1 << 22)}),
    "the context holds 2048": lambda: (COMPLETIONS, {"prompt": "ab" * (15 * MIB)}),
    "the prompt has 2000000 tokens": lambda: (COMPLETIONS, {"prompt": [1] * 2_000_000, "n": 128}),
    "there may be 256 in all": lambda: (COMPLETIONS, {"prompt": ["a"] * 1_000_000}),
    "too many prompts": lambda: (COMPLETIONS, {"prompt": ["a"] * 256, "stop": "x" * (30 * MIB)}),
    "too long to echo": lambda: (COMPLETIONS, {"prompt": "a" * MIB, "echo": True, "n": 128}),
    "stop has 1000000 strings": lambda: (COMPLETIONS, {"prompt": "a", "stop": ["b"] * 1_000_000}),
    "but may have 524288": lambda: (COMPLETIONS, with_schema({"const": "a" * MIB})),
    "too ambiguous": lambda: (COMPLETIONS, ambiguous()),
    "513 tools": lambda: (CHAT, {"messages": user("a"), "tools": tools(513)}),
    "chat template": lambda: (CHAT, {"messages": user("a" * MIB) + user("") * 5000}),
}


@pytest.mark.parametrize("message", CASES)
def test_over_http(capped, message):
    status, answer = rest.fetch(capped, *CASES[message]())
    assert status in (400, 413, 431)
    assert message in json.dumps(answer)


def test_a_request_without_a_key_is_not_parsed(processes, tiny, monkeypatch):
    monkeypatch.setenv("WEFT_API_KEY", "secret")
    server = processes.serve(tiny, "--ctx", 256)
    before = memory_of(server.process.pid, "VmHWM")
    # Parsed, these 8 MiB would take 450.
    empty_messages = api.inference.GenerateRequest(chat={"messages": [{}] * 1024})
    request = empty_messages.SerializeToString() * 4096
    for method in ("Generate", "GenerateStream"):
        with pytest.raises(grpc.RpcError, match="needs an API key"):
            server.channel.unary_unary(f"/weft.v1.Inference/{method}")(request)
    assert memory_of(server.process.pid, "VmHWM") < before + 64 * MIB


@pytest.mark.parametrize(("mebibytes", "message"), [(33, "may have 32"), (65, "larger than max")])
def test_over_grpc(capped, mebibytes, message):
    with pytest.raises(grpc.RpcError, match=message):
        capped.generate(api.request("a" * (mebibytes * MIB), 1))
