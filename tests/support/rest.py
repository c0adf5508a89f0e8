"""The HTTP API: through the official client, and byte by byte."""

import http.client
import json
import socket

import openai
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import PATIENCE
from tests.support.tiny_model import TOKENS, byte_tokens

END = TOKENS.index("</s>")


def client_of(server):
    return openai.OpenAI(
        base_url=f"http://{server.http_address}/v1",
        api_key="unused",
        max_retries=0,
        timeout=PATIENCE,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def user(content):
    return [{"role": "user", "content": content}]


def script(text, end=True):
    """Fields that make the tiny model write `text`, a byte at a time."""
    return {"forced_token_ids": byte_tokens(text.encode()) + [END] * end}


def send(server, path, body=None, method=None, headers=None):
    """Returns the connection, whose response is still to be read."""
    connection = http.client.HTTPConnection(server.http_address, timeout=PATIENCE)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
    return connection


def fetch(server, *arguments, **options):
    """The status and the body, parsed if it is JSON."""
    connection = send(server, *arguments, **options)
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()
    is_json = body and response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(body) if is_json else body


def connect(server):
    host, port = server.http_address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


def events_of(text):
    """The chunks of a stream that ended properly."""
    *events, last, rest = text.split("\n\n")
    assert (last, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def metrics_of(server):
    """By name, and for a series with labels by (name, its labels' values...)."""
    families = text_string_to_metric_families(fetch(server, "/metrics")[1])
    return {
        (s.name, *(s.labels[key] for key in sorted(s.labels))) if s.labels else s.name: s.value
        for family in families
        for s in family.samples
    }


def _merge(whole, part):
    """Strings and lists are joined, and whatever has an index goes to its place."""
    if isinstance(part, dict):
        whole = whole or {}
        return whole | {key: _merge(whole.get(key), value) for key, value in part.items()}
    if isinstance(part, list):
        whole = list(whole or [])
        for item in part:
            if isinstance(item, dict) and "index" in item:
                whole += [None] * (item["index"] + 1 - len(whole))
                whole[item["index"]] = _merge(whole[item["index"]], item)
            else:
                whole.append(item)
        return whole
    if isinstance(part, str):
        return (whole or "") + part
    return whole if part is None else part


def both_ways(create, **fields):
    """Returns the whole reply, having checked that the stream adds up to it."""
    fields = {"model": "any", "seed": 1} | fields
    fields["extra_body"] = {"no_prefix_cache": True} | fields.get("extra_body", {})
    whole = create(**fields)
    *chunks, last = create(**fields, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    choices = []
    for chunk in chunks:
        assert (chunk.id, chunk.usage) == (last.id, None)
        choices = _merge(choices, chunk.to_dict()["choices"])
    for choice in choices:
        if "delta" in choice:
            choice["message"] = choice.pop("delta")
            for call in choice["message"].get("tool_calls", []):
                del call["index"]
    assert choices == whole.to_dict()["choices"]
    # The client makes its objects without checking them.
    if whole.object == "chat.completion":
        type(whole).model_validate(whole.to_dict())
    return whole
