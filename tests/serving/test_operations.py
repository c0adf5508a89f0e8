"""Probes, metrics and stopping."""

import json
import signal

import grpc
import pytest

from tests.support import api, rest
from tests.support.processes import PATIENCE, is_running, wait_until
from tests.support.program import output_of
from tests.support.tiny_model import random_tokens

COMPLETIONS = "/v1/completions"


def stream_of(server, max_tokens):
    request = {"prompt": "a", "max_tokens": max_tokens, "ignore_eos": True, "stream": True}
    return rest.send(server, COMPLETIONS, request | {"logprobs": 0}).getresponse()


def test_it_is_live_at_once_and_ready_when_its_workers_are(processes, tiny):
    server = processes.expect(tiny, 1)
    status, body = rest.fetch(server, "/health")
    assert (status, body["error"]["message"]) == (503, server.status().detail)
    assert rest.fetch(server, "/live")[0] == 200
    assert rest.metrics_of(server)["weft_ready"] == 0
    processes.join(server.address, "late")
    server.ready()
    assert rest.fetch(server, "/health") == (200, {"status": "ok"})
    printed = json.loads(output_of("status", "--server", server.address, "--json"))
    assert rest.fetch(server, "/status")[1].keys() == printed.keys()


def test_metrics(processes, tiny):
    server = processes.expect(tiny, 2, "--kv-tokens", 1024, "--max-sequences", 1, "--lease", 300)
    for name in ('a"b\\c\nd', "z"):
        processes.join(server.address, name)
    request = api.request(random_tokens(130, seed=1), 10, no_prefix_cache=False)
    for _ in range(2):
        server.ready().generate(request)
    rest.fetch(server, COMPLETIONS, {})
    wait_until(lambda: all(w.steps == server.status().load.steps for w in server.status().workers))
    with server.paused():
        streams = [stream_of(server, 1) for _ in range(3)]
        found = rest.metrics_of(server)
    assert all(stream.read() for stream in streams)

    expected = {
        "weft_ready": 1,
        "weft_time_to_first_token_seconds_count": 2,
        "weft_time_per_token_seconds_count": 18,
        ("weft_requests_total", "completed"): 2,
        ("weft_requests_total", "invalid"): 1,
        "weft_prompt_tokens_total": 260,
        "weft_prefix_cache_hit_tokens_total": 128,
        "weft_generated_tokens_total": 20,
        "weft_requests_running": 1,
        "weft_requests_queued": 2,
        "weft_kv_tokens": 1024,
        "weft_kv_tokens_used": 64,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["weft_time_to_first_token_seconds_sum"] > 0
    first, second = (worker.name for worker in server.status().workers)
    assert found["weft_worker_busy_seconds_total", "1", second] > 0
    assert found["weft_link_sent_bytes_total", "0", first] >= (130 + 2 + 18) * 96 * 4


def test_sigterm_lets_open_requests_finish(processes, tiny):
    server = processes.serve(tiny, "--max-sequences", 1, "--lease", 300)
    workers = server.status().workers
    with server.paused():
        running = stream_of(server, 300)
        queued = server.stream(api.request("a", 20))
        wait_until(lambda: server.status().load.queued_requests == 1)
        server.process.terminate()
        wait_until(lambda: not server.healthy())
        assert rest.fetch(server, "/live")[0] == 200
        for arguments in (("/health",), (COMPLETIONS, {"prompt": "a"})):
            status, body = rest.fetch(server, *arguments)
            assert (status, body["error"]["message"]) == (503, "the server is shutting down")
        with pytest.raises(grpc.RpcError, match="shutting down"):
            server.generate(api.request("a", 1))
    assert len(rest.events_of(running.read().decode())) == 301
    assert len(list(queued)) == 20
    assert server.process.wait(PATIENCE) == 0
    assert not any(is_running(worker.pid) for worker in workers)


@pytest.mark.parametrize(
    ("timeout", "signals"),
    [(0.1, [signal.SIGTERM]), (1000, [signal.SIGINT]), (1000, [signal.SIGTERM] * 2)],
)
def test_a_drain_that_is_cut_short_tells_its_clients(processes, tiny, timeout, signals):
    server = processes.serve(tiny, "--drain-timeout", timeout)
    stream = stream_of(server, 30000)
    server.process.send_signal(signals[0])
    if signals[1:]:
        wait_until(lambda: not server.healthy())
        server.process.send_signal(signals[1])
    assert "shutting down" in rest.events_of(stream.read().decode())[-1]["error"]["message"]
    assert server.process.wait(PATIENCE) == 0
