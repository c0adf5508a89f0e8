"""Calls and reasoning in each family's own syntax. The tiny model is made to write a script."""

import json
from datetime import date

import jsonschema
import openai
import pytest

from tests.conformance.test_templates import compile_template
from tests.support import api
from tests.support.chat_families import (
    ARGUMENTS,
    FAMILIES,
    MARKERS,
    QUESTION,
    R1_TEMPLATE,
    TAGGED,
    TOOLS,
    VOCABULARY,
    WEATHER,
    ask,
    scripted,
    served,
)
from tests.support.program import output_of
from tests.support.rest import user
from tests.support.tiny_model import byte_tokens

# Random weights would never end their thoughts. Those of gpt-oss start with "analysis".
NO_THOUGHTS = {
    "logit_bias": {VOCABULARY.index("<think>"): -100, VOCABULARY.index("</think>"): 30}
    | dict.fromkeys([*byte_tokens(b"ha"), VOCABULARY.index("a")], -30),
    "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    with served(request.param, tmp_path_factory.mktemp("family")) as family:
        yield family


def only(*names):
    return pytest.mark.parametrize("family", names, indirect=True)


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
    # After results, R1's template does not begin the thoughts.
    start = "<think>" * (family.source == R1_TEMPLATE) + family.answer
    (answer,) = ask(family, messages=history, extra_body=scripted(start + "It is {sunny}."))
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


@only("qwen3", "qwen3-coder", "mistral", "llama", "gpt-oss")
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
        (choice,) = ask(family, extra_body=scripted(family.answer + text))
        assert (choice.message.content, choice.message.tool_calls) == (text, None)
    (choice,) = ask(family, tool_choice="none", extra_body=scripted(family.answer + TAGGED))
    assert (choice.message.content, choice.finish_reason) == (TAGGED, "stop")


@only("qwen3-coder")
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
    for choice in ask(family, tool_choice=tool_choice, n=6, **NO_THOUGHTS):
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        for call in choice.message.tool_calls:
            assert tool_choice == "required" or call.function.name == "weather"
            schema = WEATHER if call.function.name == "weather" else {"const": {}}
            jsonschema.validate(json.loads(call.function.arguments), schema)


@only("qwen3-coder", "qwen3.5", "glm")
def test_random_weights_make_a_required_call_in_tags(family):
    units = {"anyOf": [{"enum": ["1", "°C"]}, {"type": "null"}]}
    flags = {"type": "array", "items": {"type": "boolean"}, "maxItems": 2}
    properties = {"day": {"type": "string", "format": "date"}, "unit": units, "flags": flags}
    schema = {"properties": properties, "required": ["day", "unit"]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "logprobs": True}
    for choice in ask(family, tools=tools, n=6, **fields, **NO_THOUGHTS):
        (call,) = choice.message.tool_calls
        jsonschema.validate(json.loads(call.function.arguments), schema)
        written = "".join(token.token for token in choice.logprobs.content)
        assert "<parameter=unit>" in written or "<arg_key>unit</arg_key>" in written


def test_random_weights_follow_a_response_format(family):
    wanted = {"type": "json_schema", "json_schema": {"name": "any", "schema": WEATHER}}
    for choice in ask(family, tools=[], response_format=wanted, n=3, **NO_THOUGHTS):
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), WEATHER)


def ids_of(family, **request):
    return list(family.server.inference.Tokenize(api.inference.TokenizeRequest(**request)).ids)


def prompt_of(family, messages, **fields):
    ids = ids_of(family, chat={"messages": messages, **fields})
    spellings = (VOCABULARY[i] for i in ids)
    pieces = (s if s in MARKERS else s.replace("▁", " ") for s in spellings)
    return b"".join(
        bytes.fromhex(piece[3:5]) if piece.startswith("<0x") else piece.encode() for piece in pieces
    ).decode()


def calling(*cities, **fields):
    """An assistant's message for gRPC, with a call for each city, whose id is the city."""
    calls = [{"id": c, "name": "weather", "arguments": json.dumps({"city": c})} for c in cities]
    return {"role": "assistant", "tool_calls": calls, **fields}


def result(city):
    return {"role": "tool", "tool_call_id": city, "content": f"Sun in {city}"}


def for_jinja(message, ids=None):
    """The same message as `transformers` takes it."""
    ids, message = ids or {}, {"content": ""} | message
    if "reasoning" in message:
        message["reasoning_content"] = message["thinking"] = message.pop("reasoning")
    if "tool_call_id" in message:
        message["tool_call_id"] = ids.get(message["tool_call_id"])
    if "tool_calls" in message:
        message["tool_calls"] = [
            {
                "id": ids.get(call["id"]),
                "type": "function",
                "function": call | {"arguments": json.loads(call["arguments"])},
            }
            for call in message["tool_calls"]
        ]
    return message


GRPC_TOOLS = [{"name": "weather", "description": "Looks", "parameters": json.dumps(WEATHER)}]


def assert_renders_as(family, messages, expected, with_tools=True, **variables):
    """The same ids as from jinja2's text, with its markers read as control tokens."""
    function = GRPC_TOOLS[0] | {"parameters": WEATHER}
    tools = [{"type": "function", "function": function}] if with_tools else None
    today = date.today()
    ids = ids_of(family, chat={"messages": messages, "tools": GRPC_TOOLS * with_tools, **variables})
    text = compile_template(family.source).render(
        messages=expected, tools=tools, add_generation_prompt=True, **variables
    )
    assert ids == ids_of(family, text=text, parse_special=True) or today != date.today()


@only("qwen3.5", "glm", "kimi", "deepseek-v3.1")
def test_a_history_of_calls_renders_as_in_jinja(family):
    first = calling("Bern", "Rome", content="Both.", reasoning="Hmm.")
    messages = [*QUESTION, first, result("Bern"), result("Rome"), calling("Oslo"), result("Oslo")]
    ids = {city: f"functions.weather:{i}" for i, city in enumerate(["Bern", "Rome", "Oslo"])}
    expected = [for_jinja(message, ids) for message in messages]
    assert_renders_as(family, messages, expected, with_tools="deepseek" not in str(family.template))


@only("gpt-oss")
def test_gpt_oss_gets_each_result_after_its_call(family):
    both = calling("Bern", "Rome", content="Both.", reasoning="Hmm.")
    messages = [*QUESTION, both, result("Rome"), result("Bern")]
    expected = [*QUESTION, calling("Bern", reasoning="Hmm.\n\nBoth."), result("Bern")]
    expected += [calling("Rome"), result("Rome")]
    assert_renders_as(family, messages, list(map(for_jinja, expected)), reasoning_effort="high")


@only("gpt-oss")
def test_reasoning_effort(family):
    def prompt_tokens(**fields):
        fields |= {"model": "any", "messages": QUESTION, "max_tokens": 0}
        return family.client.chat.completions.create(**fields).usage.prompt_tokens

    assert prompt_tokens() - prompt_tokens(reasoning_effort="low") == len("medium") - len("low")
    with pytest.raises(openai.BadRequestError, match="low, medium, high") as caught:
        prompt_tokens(reasoning_effort="minimal")
    assert caught.value.param == "reasoning_effort"
    twice = {"chat_template_kwargs": {"reasoning_effort": "low"}}
    with pytest.raises(openai.BadRequestError, match="give only one"):
        prompt_tokens(reasoning_effort="low", extra_body=twice)


@only("deepseek-r1", "phi-4-mini", "gemma")
def test_what_the_template_cannot_show_is_written_for_it(family):
    messages = [*QUESTION, calling("Bern"), result("Bern"), *user("And?")]
    prompt = prompt_of(family, messages, tools=GRPC_TOOLS).replace("> ", ">")
    for text in family.history:
        assert text in prompt


def test_no_part_of_a_request_becomes_a_control_token(family):
    def markers_with(text):
        call = {"id": text, "name": text, "arguments": json.dumps({text: text}, ensure_ascii=False)}
        messages = [
            *user(text),
            {"role": "assistant", "content": text, "reasoning": text, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": text, "content": text},
        ]
        tools = [{"name": "f", "description": text}]
        ids = ids_of(family, chat={"messages": messages, "tools": tools})
        return [VOCABULARY[i] for i in ids if VOCABULARY[i] in MARKERS]

    # Templates cut an assistant's content at </think>.
    assert markers_with("".join(MARKERS).replace("</think>", "")) == markers_with("a")


@only("gpt-oss")
def test_harmonys_own_ends(family):
    thoughts = "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant"
    script = scripted(f"{thoughts}<|channel|>final<|message|>Yes.<|return|>No.")
    (choice,) = ask(family, tools=[], extra_body=script)
    message = choice.message
    assert (message.reasoning_content, message.content) == ("Hmm.", "Yes.")
    assert choice.finish_reason == "stop"

    script = scripted(" to=functions.now<|channel|>commentary json<|message|>{}<|call|>No.")
    (choice,) = ask(family, extra_body=script)
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)


@only("gpt-oss", "gemma")
def test_the_command_line_gets_the_same_text(family):
    flags = ("--server", family.server.address, "-n", 20, "--temperature", 0)
    expected = family.server.generate(api.request(api.chat("a"), 20, ignore_eos=False))
    for arguments, stdin in (("run", *flags, "a"), ""), (("chat", *flags), "a\n"):
        printed = output_of(*arguments, stdin=stdin)
        assert printed.splitlines() == (expected.choices[0].text + "\n").splitlines()


@only("gemma")
def test_gemma_2_says_that_it_takes_no_system_message(family):
    with pytest.raises(openai.BadRequestError, match="System role not supported"):
        ask(family, messages=[{"role": "system", "content": "Be brief."}, *QUESTION])
