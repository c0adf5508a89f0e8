"""Constrained decoding, judged by the `jsonschema` package."""

import json

import jsonschema
import openai
import pytest

from tests.support import api, rest
from tests.support.rest import both_ways, user
from tests.support.tiny_model import byte_tokens

TEXT, WHOLE, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def array(items, **bounds):
    return {"type": "array", "items": items, **bounds}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


# What a user might ask a real model for.
SCHEMAS = {
    "a person": record(name=TEXT, age=WHOLE),
    "a city with its coordinates": record(
        city=TEXT, place=record(latitude={"type": "number"}, longitude={"type": "number"})
    ),
    "three fruits": array(TEXT, minItems=3, maxItems=3),
    "a few prime numbers": record(primes=array(WHOLE, maxItems=6)),
    "the mood of 'I love it'": record(mood={"enum": ["positive", "negative", "neutral"]}),
    "a colour": {"enum": ["red", "green", "blue", None, 7]},
    "a book": record(title=TEXT, year={"anyOf": [WHOLE, {"type": "null"}]}),
    "a shape": {
        "anyOf": [
            record(kind={"const": "circle"}, radius={"type": "number", "exclusiveMinimum": 0}),
            record(kind={"const": "square"}, side=WHOLE),
        ]
    },
    "a trip": record(start=ref("stop"), end=ref("stop")) | {"$defs": {"stop": record(city=TEXT)}},
    "a short linked list": ref("node")
    | {"$defs": {"node": record(value=WHOLE, next={"anyOf": [{"type": "null"}, ref("node")]})}},
    "a tiny tree": record(label=TEXT, children=array({"$ref": "#"}, maxItems=1)),
    "two pets": array(record(name=TEXT, kind={"enum": ["cat", "dog"]}), minItems=2, maxItems=2),
    "a 2 by 2 matrix": array(array(WHOLE, minItems=2, maxItems=2), minItems=2, maxItems=2),
    "a user": {"type": "object", "properties": {"id": WHOLE, "login": TEXT, "admin": FLAG}},
    "a meeting": record(day=TEXT | {"format": "date"}, room=WHOLE | {"minimum": 1, "maximum": 12}),
    "a name and a score": {"type": "array", "prefixItems": [TEXT, WHOLE], "items": False},
    "an order": record(
        item=record(name=TEXT, maker=record(country=TEXT | {"minLength": 2, "maxLength": 2})),
        paid=FLAG,
    ),
    "the ages of Ann and Bob": {"type": "object", "additionalProperties": WHOLE},
    "a nickname": record(nickname={"type": ["string", "null"]}, tags=array(ref("tag"), maxItems=3))
    | {"$defs": {"tag": {"enum": ["new", "old", 'é "x"']}}},
    "a result": record(
        result={"anyOf": [FLAG, array(WHOLE, maxItems=2), record(error={"enum": [404, 500]})]}
    ),
}

# Random weights try whatever a grammar lets through.
EDGES = [
    True,
    {"type": "object"},
    {"type": "number", "minimum": -2.5, "exclusiveMaximum": 0.125},
    {"type": "number", "exclusiveMinimum": 1e6},
    {"type": "integer", "minimum": -1007, "maximum": -93},
    {"type": "integer", "exclusiveMinimum": 0.5, "exclusiveMaximum": 100},
    {"type": "string", "minLength": 2, "maxLength": 3},
    *({"type": "string", "format": name} for name in ("date", "time", "date-time", "uuid")),
    {"const": {"a": [1, "\n", None]}},
    {"type": "integer", "enum": [1, "1", 2.5, 12]},
    {"required": ["a\\b", "é"], "properties": {"x": False}, "additionalProperties": FLAG},
    {"prefixItems": [FLAG, FLAG, {"type": "null"}], "items": WHOLE, "minItems": 2, "maxItems": 5},
    {"allOf": [{"$ref": "#/definitions/a~1b"}], "definitions": {"a/b": FLAG}, "title": "t"},
    {"anyOf": [{"$ref": "#/$defs/a"}, FLAG], "$defs": {"a": {"anyOf": [WHOLE, array(ref("a"))]}}},
]


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}


def validate(text, schema):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    jsonschema.validate(json.loads(text), schema, format_checker=checker)


@pytest.mark.unsanitized
def test_200_samples_of_a_real_model_validate(processes):
    """SmolLM2-135M would not do: it seldom finds its way out of a recursive schema."""
    server = processes.serve("hf:HuggingFaceTB/SmolLM2-360M-Instruct", "--kv-tokens", 16384)
    requests = [
        api.request(
            api.chat(f"Give {subject} as JSON."),
            256,
            {"seed": seed},
            n=10,
            ignore_eos=False,
            json_schema=json.dumps(schema),
        )
        for seed, (subject, schema) in enumerate(SCHEMAS.items())
    ]
    finished = 0
    for schema, response in zip(SCHEMAS.values(), server.generate_all(requests), strict=True):
        for choice in response.choices:
            if choice.finish_reason == api.inference.FINISH_REASON_STOP:
                validate(choice.text, schema)
                finished += 1
    print(f"{finished} of {10 * len(SCHEMAS)} finished")
    assert len(SCHEMAS) == 20
    assert finished >= 190


@pytest.mark.parametrize("schema", [*SCHEMAS.values(), *EDGES], ids=json.dumps)
def test_random_weights_write_only_what_the_schema_accepts(server, schema):
    closers = dict.fromkeys(byte_tokens(b'"]}'), 3)
    sampling = {"temperature": 2, "seed": 1, "logit_bias": closers}
    fields = {"n": 16, "ignore_eos": False, "json_schema": json.dumps(schema)}
    choices = server.generate(api.request(api.chat("a"), 200, sampling, **fields)).choices
    finished = [c.text for c in choices if c.finish_reason == api.inference.FINISH_REASON_STOP]
    assert len(finished) >= 4
    for text in finished:
        validate(text, schema)


def test_every_number_in_a_range_can_be_written(server):
    schema = json.dumps({"type": "integer", "minimum": -3, "maximum": 12})
    sampling = {"temperature": 1000, "seed": 1}
    requests = [
        api.request("a", 9, sampling | {"seed": seed}, n=128, ignore_eos=False, json_schema=schema)
        for seed in range(4)
    ]
    found = {json.loads(c.text) for reply in server.generate_all(requests) for c in reply.choices}
    assert found == set(range(-3, 13))


def test_a_long_counted_list_outlasts_what_is_kept_of_its_states(server):
    schema = array(TEXT | {"maxLength": 40}, minItems=150, maxItems=150)
    sampling = {"seed": 1, "logit_bias": dict.fromkeys(byte_tokens(b'",'), 6)}
    fields = {"n": 4, "ignore_eos": False, "json_schema": json.dumps(schema)}
    for choice in server.generate(api.request("a", 2000, sampling, **fields)).choices:
        validate(choice.text, schema)


def test_over_http_and_on_any_split(processes, tiny, client):
    fields = {"messages": user("a"), "n": 3, "max_tokens": 80, "logprobs": True}
    fields["response_format"] = response_format(SCHEMAS["a meeting"])
    choices = both_ways(client.chat.completions.create, **fields).choices
    other = rest.client_of(processes.serve(tiny, "--max-sequences", 2, workers=3))
    assert both_ways(other.chat.completions.create, **fields).choices == choices

    fields["response_format"] = {"type": "json_object"}
    for choice in both_ways(client.chat.completions.create, **fields).choices:
        assert choice.message.content.lstrip().startswith("{")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a=TEXT | {"pattern": "x"}), 'keyword "pattern" at #/properties/a is not supported'),
        *(
            ({keyword: 1}, f'keyword "{keyword}"')
            for keyword in ("oneOf", "not", "if", "multipleOf", "uniqueItems", "minProperties")
        ),
        ({"allOf": [TEXT, TEXT]}, "#/allOf must be a list of one"),
        ({"anyOf": [TEXT], "maxLength": 1}, '"maxLength" at # is not supported beside "anyOf"'),
        (TEXT | {"format": "email"}, 'format "email"'),
        ({"type": "text"}, '"text", which is not a type'),
        ({"$ref": "#/missing"}, "which the schema does not have"),
        ({"$ref": "other.json"}, "a pointer that starts with #"),
        ({"$ref": "#"}, "no value"),
        (record(a={"$ref": "#"}), "no value"),
        (WHOLE | {"minimum": 2, "maximum": 1}, "no value"),
        ({"enum": []}, "no value"),
        (array(TEXT, minItems=-1), "#/minItems must be a count"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, schema, message):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(
            model="any", messages=user("a"), response_format=response_format(schema), stream=True
        )
    assert message in caught.value.body["message"]
