"""Too many clients, slow ones and ones that leave."""

import json
import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support import api, rest
from tests.support.processes import memory_of, wait_until
from tests.support.tiny_model import random_tokens

COMPLETIONS = "/v1/completions"


def endless(**fields):
    return {"prompt": "a", "max_tokens": 30000, "ignore_eos": True} | fields


def test_a_full_queue_refuses_at_once(processes, tiny):
    server = processes.serve(tiny, "--max-sequences", 1, "--max-queue", 2, "--lease", 300)
    with server.paused():
        waiting = []
        for count in (1, 2, 3):
            waiting.append(rest.send(server, COMPLETIONS, endless(max_tokens=5)))
            wait_until(lambda count=count: open_requests(server) == count)
        refused = rest.send(server, COMPLETIONS, endless(stream=True)).getresponse()
        assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
        assert json.load(refused)["error"]["type"] == "rate_limit_error"
        with pytest.raises(grpc.RpcError) as caught:
            server.generate(api.request("a", 1))
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert rest.fetch(server, "/health")[0] == 200
    assert [connection.getresponse().status for connection in waiting] == [200] * 3
    assert rest.metrics_of(server)["weft_requests_total", "refused"] == 2
    assert rest.fetch(server, COMPLETIONS, endless(prompt=["a"] * 4))[0] == 400


def open_requests(server):
    load = server.status().load
    return load.running_requests + load.queued_requests


@pytest.mark.parametrize("stream", [True, False])
def test_work_stops_when_the_client_leaves(processes, tiny, stream):
    server = processes.serve(tiny, "--max-sequences", 1, "--lease", 300)
    long_prompt = endless(prompt=random_tokens(20000, seed=1), stream=stream)
    with server.paused():
        in_prefill = rest.send(server, COMPLETIONS, long_prompt)
        wait_until(lambda: open_requests(server) == 1)
        queued = rest.send(server, COMPLETIONS, long_prompt)
        wait_until(lambda: open_requests(server) == 2)
        for left, connection in ((1, queued), (0, in_prefill)):
            connection.close()
            wait_until(lambda left=left: open_requests(server) == left)
    server.await_idle()
    assert server.status().load.steps == 5  # Those that were in flight.

    for fields in ({}, {"beam_width": 3}, {"prompt": ["a", "b"], "n": 2}):
        before = server.status().load.steps
        decoding = rest.send(server, COMPLETIONS, endless(stream=stream, **fields))
        wait_until(lambda before=before: server.status().load.steps > before + 20)
        with server.paused():
            decoding.close()
            wait_until(lambda: open_requests(server) == 0)
            steps = server.status().load.steps
        server.await_idle()
        assert server.status().load.steps == steps


def test_interleaved_conversations_equal_their_lone_runs(processes, tiny):
    server = processes.serve(tiny, "--kv-tokens", 1024, "--step-tokens", 48, workers=3)
    system = {"role": "system", "content": "be brief " * 20}
    chats = [
        {"messages": [system, *rest.user("a" * i)], "seed": i, "n": 1 + i % 2, "max_tokens": 80}
        | {"logprobs": True, "ignore_eos": True}
        for i in range(32)
    ]
    connections = [rest.send(server, "/v1/chat/completions", chat) for chat in chats]
    replies = {}
    for i, connection in enumerate(connections):
        if i % 4 == 0:
            replies[i] = json.load(connection.getresponse())
            connections[i + 3].close()
        elif i % 4 != 3:
            replies[i] = json.load(connection.getresponse())
    assert any(r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in replies.values())

    fresh = processes.serve(tiny, workers=1)
    for i, reply in replies.items():
        _, alone = rest.fetch(fresh, "/v1/chat/completions", chats[i] | {"no_prefix_cache": True})
        assert reply["choices"] == alone["choices"]


def test_a_slow_reader_and_a_silent_one_hold_up_nobody(server):
    silent = rest.connect(server)
    silent.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
    # More than the sockets' buffers hold.
    large = endless(max_tokens=1000, n=8, logprobs=20, stream=True)
    slow = rest.send(server, COMPLETIONS, large)
    slow.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    unread = slow.getresponse()
    server.await_idle()
    assert rest.fetch(server, COMPLETIONS, endless(max_tokens=50))[0] == 200
    text = unread.read().decode()
    assert len(text) > 6 << 20
    assert len(rest.events_of(text)) == 8 * 1001


@pytest.mark.parametrize(("max_queue", "served"), [(1024, 500), (100, 164)])
def test_500_open_streams_are_served_or_refused_cleanly(processes, tiny, max_queue, served):
    server = processes.serve(tiny, "--max-queue", max_queue, "--lease", 300)
    request = endless(max_tokens=8, stream=True, seed=1, logprobs=0)
    with server.paused():
        responses = [rest.send(server, COMPLETIONS, request).getresponse() for _ in range(500)]
        assert open_requests(server) == served
    assert Counter(r.status for r in responses) == Counter({200: served, 429: 500 - served})
    streams = [rest.events_of(r.read().decode()) for r in responses if r.status == 200]
    assert len({json.dumps([chunk["choices"] for chunk in stream]) for stream in streams}) == 1
    server.await_idle()


@pytest.mark.unsanitized
def test_memory_is_flat_over_2000_mixed_and_cancelled_requests(processes, tiny):
    server = processes.serve(tiny, "--kv-tokens", 2048)
    schema = {"type": "json_schema", "json_schema": {"schema": {"type": "array"}}}
    tools = [{"type": "function", "function": {"name": "f"}}]
    kinds = [
        {},
        {"n": 3, "logprobs": True, "top_logprobs": 5},
        {"beam_width": 4},
        {"response_format": schema},
        {"tools": tools, "tool_choice": "required"},
        {"temperature": -1},
    ]

    def send(seed):
        choose = random.Random(seed)
        text = choose.choice(["", "shared " * 12]) + str(seed)
        if seed % 5 == 0:
            stream = server.stream(api.request(text, 8, no_prefix_cache=False))
            return stream.cancel() if seed % 2 else list(stream)
        chat = {"messages": rest.user(text), "max_tokens": 8, "stream": choose.random() < 0.5}
        connection = rest.send(server, "/v1/chat/completions", chat | choose.choice(kinds))
        if choose.random() < 0.8:
            connection.getresponse().read(choose.choice([1, None, None]))
        return connection.close()

    def memory_after(seeds):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(send, seeds))
        server.await_idle()
        pids = [server.process.pid, *(worker.pid for worker in server.status().workers)]
        return [memory_of(pid, "VmRSS") for pid in pids]

    warm, after = memory_after(range(500)), memory_after(range(500, 2500))
    print(warm, after)
    # Keeping 2 KB of each request would be more.
    assert max(end - start for start, end in zip(warm, after, strict=True)) < 3 << 20
    outcomes = rest.metrics_of(server)
    assert all(outcomes["weft_requests_total", o] > 50 for o in ("cancelled", "invalid"))
    assert outcomes["weft_requests_total", "failed"] == 0
