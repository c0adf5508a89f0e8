"""Calls and reasoning in each family's own syntax. The tiny model is made to write a script."""

import json
import re
from dataclasses import dataclass

import jsonschema
import openai
import pytest

from tests.support import api, rest
from tests.support.processes import Processes
from tests.support.program import conformance_path
from tests.support.rest import both_ways, user
from tests.support.tiny_model import TOKENS, TinyModel, byte_tokens

# As in the families' own vocabularies, some markers are control tokens, which print nothing.
MARKERS = ["[TOOL_CALLS]", "<|python_tag|>", "<|tool_call|>", "<think>", "</think>"]
VOCABULARY = TOKENS + MARKERS

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "days": {"enum": [1, 2]}},
    "required": ["city", "days"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "now", "description": "The <time>."}},
]
QUESTION = user("Weather?")
ARGUMENTS = '{"city": "Zürich }\\"", "days": 2}'
FIRST = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
SECOND = '{"name": "now", "arguments": {}}'
TAGGED = f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>"
XML = (
    '<tool_call>\n<function=weather>\n<parameter=city>\nZürich }"\n</parameter>\n'
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=now>\n</function>\n</tool_call>"
)


@dataclass
class Family:
    template: str | None
    reply: str
    reasoning: str | None = None
    calls: int = 2


FAMILIES = {
    "no tools in the template": Family(None, TAGGED),
    "qwen2.5": Family("Qwen-Qwen2.5-7B-Instruct", TAGGED),
    "qwen3": Family("Qwen-Qwen3-0.6B", f"<think>\na < b </t\n</think>\n\n{TAGGED}", "a < b </t"),
    "qwen3-coder": Family("Qwen3-Coder", XML),
    "mistral": Family("mistralai-Mistral-Nemo-Instruct-2407", f"[TOOL_CALLS][{FIRST}, {SECOND}]"),
    "granite": Family("ibm-granite-granite-3.3-2B-Instruct", f"<|tool_call|>[{FIRST}, {SECOND}]"),
    "llama": Family(
        "meta-llama-Llama-3.3-70B-Instruct", FIRST.replace("arguments", "parameters"), calls=1
    ),
}


def scripted(text):
    pieces = re.split("(" + "|".join(map(re.escape, MARKERS)) + ")", text)
    ids = [[VOCABULARY.index(p)] if p in MARKERS else byte_tokens(p.encode()) for p in pieces]
    return {"forced_token_ids": [*sum(ids, []), rest.END]}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    family, folder = FAMILIES[request.param], tmp_path_factory.mktemp("family")
    model = TinyModel(layers=1, tokens=VOCABULARY, context=8192)
    if family.template:
        path = conformance_path(f"conformance/templates/{family.template}.jinja")
        model.template = path.read_text()
    with Processes(folder) as started:
        family.server = started.serve(model.write(folder / "model.gguf"), workers=1)
        family.client = rest.client_of(family.server)
        yield family


def ask(family, **fields):
    fields = {"messages": QUESTION, "tools": TOOLS} | fields
    return both_ways(family.client.chat.completions.create, **fields).choices


def test_scripted_calls_and_sending_them_back(family):
    (choice,) = ask(family, extra_body=scripted(family.reply))
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert getattr(choice.message, "reasoning_content", None) == family.reasoning
    expected = [("weather", ARGUMENTS), ("now", "{}")][: family.calls]
    assert [(call.function.name, call.function.arguments) for call in calls] == expected
    assert len({call.id for call in calls}) == family.calls

    results = [{"role": "tool", "tool_call_id": call.id, "content": "sunny"} for call in calls]
    history = [*QUESTION, choice.message.model_dump(), *results]
    (answer,) = ask(family, messages=history, extra_body=scripted("It is {sunny}."))
    assert (answer.finish_reason, answer.message.content) == ("stop", "It is {sunny}.")
    assert answer.message.tool_calls is None


def test_the_prompt_shows_the_tools_the_calls_and_their_results(family):
    call = {"id": "call_1", "name": "weather", "arguments": '{"city": "Bern"}'}
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "sunny [TOOL_CALLS]<|tool_call|>"},
    ]
    tools = [{"name": "weather", "description": "Looks outside", "parameters": json.dumps(WEATHER)}]
    request = api.inference.TokenizeRequest(chat={"messages": messages, "tools": tools})
    ids = list(family.server.inference.Tokenize(request).ids)
    prompt = family.client.completions.create(model="any", prompt=ids, echo=True, max_tokens=0)
    for text in ("Looks outside", "Bern", messages[2]["content"]):
        assert text in prompt.choices[0].text


@pytest.mark.parametrize("family", ["qwen3", "qwen3-coder", "mistral", "llama"], indirect=True)
def test_a_reply_cut_at_every_token_streams_as_it_comes_whole(family):
    extra = scripted(family.reply) | {"no_prefix_cache": False}
    # Both ways then find as much of the prompt cached.
    family.client.chat.completions.create(model="", messages=QUESTION, tools=TOOLS, max_tokens=0)
    for length in range(1, len(extra["forced_token_ids"])):
        (choice,) = ask(family, max_tokens=length, extra_body=extra)
        assert choice.finish_reason == "length"
        assert "think" not in (choice.message.content or "")
        for call in choice.message.tool_calls or []:
            assert call.function.name in ("weather", "now")


def test_the_clients_own_accumulator_agrees(family):
    fields = {"model": "any", "messages": user("?"), "extra_body": scripted(family.reply)}
    tools = [{"type": "function", "function": t["function"] | {"strict": False}} for t in TOOLS]
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in family.client.chat.completions.create(**fields, tools=tools, stream=True):
        state.handle_chunk(chunk)
    calls = state.get_final_completion().choices[0].message.tool_calls
    assert (len(calls), calls[0].function.arguments) == (family.calls, ARGUMENTS)


def test_what_only_looks_like_a_call_stays_text(family):
    for text in ('{"name": "Ada", "age": 3}', "Use <tool_call> tags.", "<tool_call>{oops}", "<to"):
        (choice,) = ask(family, extra_body=scripted(text))
        assert (choice.message.content, choice.message.tool_calls) == (text, None)
    (choice,) = ask(family, tool_choice="none", extra_body=scripted(TAGGED))
    assert (choice.message.content, choice.finish_reason) == (TAGGED, "stop")


@pytest.mark.parametrize("family", ["qwen3-coder"], indirect=True)
def test_bare_values_get_their_schemas_types(family):
    optional = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    properties = {"a": {"$ref": "#/$defs/a"}, "b": optional, "c": optional, "d": {"$ref": "#"}}
    schema = {"properties": properties, "$defs": {"a": {"enum": ["1", "2"]}}}
    values = {"a": "1", "b": "None", "c": "7", "d": "{}", "e": "True"}
    tags = "".join(f"<parameter={name}>\n{text}\n</parameter>" for name, text in values.items())
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    script = scripted(f"<tool_call><function=f>{tags}</function></tool_call>")
    (call,) = ask(family, tools=tools, extra_body=script)[0].message.tool_calls
    assert json.loads(call.function.arguments) == {
        "a": "1",
        "b": None,
        "c": "7",
        "d": {},
        "e": True,
    }


def test_only_one_call_if_so_asked(family):
    (choice,) = ask(family, parallel_tool_calls=False, extra_body=scripted(family.reply))
    assert [call.function.arguments for call in choice.message.tool_calls] == [ARGUMENTS]
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize(
    "tool_choice", ["required", {"type": "function", "function": {"name": "weather"}}]
)
def test_random_weights_make_a_required_call(family, tool_choice):
    extra = {"chat_template_kwargs": {"enable_thinking": False}}
    no_thoughts = {VOCABULARY.index("<think>"): -100} | dict.fromkeys(byte_tokens(b"h"), -9)
    for choice in ask(
        family, tool_choice=tool_choice, n=6, logit_bias=no_thoughts, extra_body=extra
    ):
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        for call in choice.message.tool_calls:
            assert tool_choice == "required" or call.function.name == "weather"
            schema = WEATHER if call.function.name == "weather" else {"const": {}}
            jsonschema.validate(json.loads(call.function.arguments), schema)
