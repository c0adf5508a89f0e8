"""HTTP itself, and the limits on what a client may send."""

import json

import pytest

from tests.support import rest
from tests.support.program import refusal_of

SHORT = {"prompt": "a", "max_tokens": 3, "ignore_eos": True}


def post(body, fields="", version="1.1"):
    head = f"POST /v1/completions HTTP/{version}\r\nContent-Length: {len(body)}\r\n{fields}\r\n"
    return (head + body).encode()


def answer_to(server, data):
    """All that the server says before it closes the connection."""
    with rest.connect(server) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read().decode()


def test_requests_share_a_connection_and_may_be_pipelined(server):
    requests = [
        post(json.dumps(SHORT | {"stream": True})),
        b"HEAD /live?x=1 HTTP/1.1\r\n\r\n",
        post("{"),
        post(json.dumps(SHORT), "Connection: close\r\n"),
    ]
    _, stream, head, bad, whole = answer_to(server, b"".join(requests)).split("HTTP/1.1 ")
    assert stream.startswith("200") and stream.endswith("data: [DONE]\n\n\r\n0\r\n\r\n")
    assert head.startswith("200") and head.endswith("\r\n\r\n")
    assert bad.startswith("400") and "invalid JSON" in bad
    assert json.loads(whole.split("\r\n\r\n")[1])["usage"]["completion_tokens"] == 3


def test_http_1_0_gets_a_stream_without_chunks(server):
    answer = answer_to(server, post(json.dumps(SHORT | {"stream": True}), version="1.0"))
    assert rest.events_of(answer.split("\r\n\r\n")[1])[-1]["choices"][0]["finish_reason"]


def test_a_body_may_wait_for_leave_or_come_in_chunks(server):
    request = post(json.dumps(SHORT), "Expect: 100-continue\r\n")
    head, body = request.split(b"\r\n\r\n")
    with rest.connect(server) as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    assert rest.fetch(server, "/v1/completions", iter([body[:5], body[5:]]))[0] == 200


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/embeddings", {}, 404, "nothing at /v1/embeddings"),
        ("/v1/completions", None, 405, "takes POST, not GET"),
        ("/health", {}, 405, "takes GET, not POST"),
        ("/v1/completions", b"", 400, "invalid JSON"),
        ("/v1/completions", b"[]", 400, "must be a JSON object"),
        ("/v1/completions", b'{"prompt": "\xff"}', 400, "invalid JSON"),
        ("/v1/completions", b'{"prompt": "\\ud800"}', 400, "surrogate"),
        ("/v1/completions", b'{"prompt": "a", "n": 1e999}', 400, "overflow"),
        ("/v1/completions", b" " * (33 << 20), 413, "over 32.0"),
        ("/" + "a" * 70_000, None, 431, "the header is over"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_have_openais_shape(server, path, body, status, message):
    found, answer = rest.fetch(server, path, body)
    assert (found, list(answer["error"])) == (status, ["message", "type", "param", "code"])
    assert message in answer["error"]["message"]


def test_an_endless_chunked_body_and_other_protocols_are_refused(server):
    assert rest.fetch(server, "/v1/completions", iter([b" " * (1 << 20)] * 33))[0] == 413
    assert answer_to(server, b"\x16\x03\x01 hello\r\n\r\n").startswith("HTTP/1.1 400")


def test_another_sites_page_is_refused(server):
    for headers, status in (
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": f"http://{server.http_address}"}, 200),
    ):
        assert rest.fetch(server, "/v1/completions", SHORT, headers=headers)[0] == status


def test_a_port_that_is_taken_is_named(server, tiny):
    flags = ("-m", tiny, "--grpc", "127.0.0.1:0", "--http", server.http_address)
    assert f"cannot listen for HTTP on {server.http_address}" in refusal_of("serve", *flags)
