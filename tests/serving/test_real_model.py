"""The official client and the examples, against SmolLM2 on two workers."""

import json
import re
import subprocess
import sys
from typing import Literal

import openai
import pydantic
import pytest

from tests.support import rest
from tests.support.processes import Processes
from tests.support.program import SOURCE, conformance_path
from tests.support.rest import both_ways, user

pytestmark = pytest.mark.unsanitized

QUESTION = [
    {"role": "system", "content": "You are a concise assistant."},
    *user("What is the capital of France?"),
]


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("smol")) as started:
        yield started.serve("hf:HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="module")
def client(smol):
    return rest.client_of(smol)


def test_chat_and_beams(client):
    (greedy,) = both_ways(client.chat.completions.create, messages=QUESTION, temperature=0).choices
    assert greedy.message.content == "The capital of France is Paris."
    assert greedy.finish_reason == "stop"
    extra = {"beam_width": 4, "length_penalty": 0}
    fields = {"messages": QUESTION, "n": 4, "logprobs": True, "max_tokens": 16, "extra_body": extra}
    beams = both_ways(client.chat.completions.create, **fields).choices
    assert beams[0].message.content == greedy.message.content
    assert [b.score for b in beams] == [sum(t.logprob for t in b.logprobs.content) for b in beams]


def test_echo_agrees_with_transformers(processes):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    expected = json.loads(conformance_path("conformance/real_models.json").read_text())
    case = expected["models"][name]["chats"][0]
    create = rest.client_of(processes.serve(f"hf:{name}:F16")).completions.create
    prompt = case["prompt_ids"] + case["greedy_ids"]
    found = (
        both_ways(create, prompt=prompt, echo=True, logprobs=1, max_tokens=0).choices[0].logprobs
    )
    assert len(found.tokens) == len(found.token_logprobs) == len(found.text_offset) == len(prompt)
    reply_logprobs = found.token_logprobs[len(case["prompt_ids"]) :]
    assert reply_logprobs == pytest.approx(case["logprobs"], abs=32 / 2**11)


def test_the_clients_helpers_parse_replies_and_calls(client):
    class City(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=20)
        size: Literal["small", "large"]

    fields = {"model": "any", "messages": QUESTION, "temperature": 0}
    parsed = client.chat.completions.parse(**fields, response_format=City).choices[0].message.parsed
    assert isinstance(parsed, City)

    tools = [openai.pydantic_function_tool(City)]
    with client.chat.completions.stream(
        **fields, tools=tools, tool_choice="required", parallel_tool_calls=False
    ) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, City)


def lines_of(*command):
    result = subprocess.run([sys.executable, *command], check=True, capture_output=True, text=True)
    return result.stdout.splitlines()


def test_the_openai_example(smol):
    *story, call = lines_of(SOURCE / "examples/openai_client.py", smol.http_address)
    assert '"city"' in "".join(story)
    assert "city" in json.loads(json.loads(call)["function"]["arguments"])


def test_the_grpc_example(smol):
    lines = lines_of(SOURCE / "examples/grpc_client.py", smol.address)
    scores = [float(line.split()[0]) for line in lines[-3:]]
    assert len(lines) > 3
    assert scores == sorted(scores, reverse=True)


def test_the_readmes_python_client(smol):
    (code,) = re.findall(r"```python\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)
    assert lines_of("-c", code.replace("127.0.0.1:8080", smol.http_address))
