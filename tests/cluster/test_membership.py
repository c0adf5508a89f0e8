"""Workers join in any order, and a cluster that cannot form says why."""

import os
import shutil
import signal
import socket
import subprocess
import time

import grpc
import pytest

from tests.support import api, rest
from tests.support.processes import PATIENCE, is_running, memory_of, wait_until
from tests.support.program import output_of, refusal_of
from tests.support.proxy import free_address
from tests.support.tiny_model import TinyModel, random_tokens

SHORT = api.request("the", 12)
ENDLESS = api.request("the", 30000)


def layers_of(server):
    return {worker.name: worker.layers for worker in server.status().workers}


def unavailable(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    return caught.value.details()


@pytest.fixture(scope="module")
def expected(server):
    return server.generate(SHORT)


def test_workers_may_start_before_or_after_the_coordinator(processes, tiny, expected):
    address = free_address()
    early = processes.join(address, "early")
    wait_until(lambda: "waiting for a coordinator" in early.log())
    server = processes.expect(tiny, 2, "--grpc", address)
    wait_until(lambda: server.status().detail == "1 of 2 workers have joined")
    assert not server.healthy()
    processes.join(address, "late")
    assert server.ready().generate(SHORT) == expected
    assert min(layers_of(server).values()) >= 3


def test_a_worker_that_joins_later_gets_a_share(processes, tiny, expected):
    server = processes.serve(tiny, "--memory", "1GiB", workers=1)
    processes.join(server.address, "later", "--memory", "1GiB")
    wait_until(lambda: layers_of(server).get("later"))
    assert server.generate(SHORT) == expected


def test_an_unreachable_worker_stops_a_start_without_relays(processes, tiny):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        server = processes.expect(tiny, 2, "--no-relay")
        processes.join(server.address, "a")
        processes.join(server.address, "b", "--advertise", address)
        last_line = server.process.failure().splitlines()[-1]
    assert "worker a at " in last_line
    assert f"worker b at {address}" in last_line


@pytest.fixture(params=["shortened", "other weights"])
def wrong_copy(request, tiny, tmp_path):
    path = tmp_path / "copy.gguf"
    if request.param == "shortened":
        path.write_bytes(tiny.read_bytes()[:-1000])
    else:
        TinyModel(layers=7, context=32768, types=["Q8_0", "Q4_0"], seed=2).write(path)
        assert path.stat().st_size == tiny.stat().st_size
    return path


def test_a_wrong_copy_is_refused(processes, tiny, wrong_copy):
    server = processes.expect(tiny, 2)
    processes.join(server.address, "good")
    bad = processes.join(server.address, "bad", "-m", wrong_copy)
    for log in (server.process.failure(), bad.failure()):
        assert "worker bad at " in log.splitlines()[-1]
        assert str(wrong_copy) in log.splitlines()[-1]


def test_a_wrong_copy_cannot_stop_a_serving_cluster(processes, tiny, wrong_copy, expected):
    server = processes.serve(tiny, workers=1)
    assert str(wrong_copy) in processes.join(server.address, "bad", "-m", wrong_copy).failure()
    assert server.generate(SHORT) == expected
    assert server.status().epoch == 1


def test_a_model_that_is_overwritten_stops_answering(processes, tiny, wrong_copy, expected):
    path = shutil.copy(tiny, wrong_copy.with_name("served.gguf"))
    server = processes.serve(path, "--grace", 0)
    os.utime(path)
    assert server.generate(SHORT) == expected
    shutil.copy(wrong_copy, path)
    assert str(path) in unavailable(lambda: server.generate(SHORT))


def test_a_plan_and_a_deleted_file_do_not_hold_up_recovery(processes, tiny, tmp_path, expected):
    path, plan = shutil.copy(tiny, tmp_path / "served.gguf"), tmp_path / "plan.json"
    plan.write_text('{"workers": [{"layers": 1}, {"layers": 6}]}')
    server = processes.serve(path, "--plan", plan)
    os.remove(path)
    os.kill(server.status().workers[0].pid, signal.SIGKILL)
    wait_until(lambda: layers_of(server) == {"local-1": 7})
    assert server.generate(SHORT) == expected


def test_a_newcomer_that_cannot_be_linked_goes_alone(processes, tiny, expected):
    server = processes.serve(tiny, "--memory", "1GiB", "--no-relay")
    bad = processes.join(server.address, "bad", "--advertise", free_address())
    assert "link with worker bad" in bad.failure()
    assert server.generate(SHORT) == expected
    assert set(layers_of(server)) == {"local-0", "local-1"}


def test_a_right_copy_may_be_anywhere(processes, tiny, tmp_path, expected):
    original = shutil.copy(tiny, tmp_path / "original.gguf")
    server = processes.expect(original, 1)
    os.remove(original)
    processes.join(server.address, "a", "-m", tiny)
    assert server.ready().generate(SHORT) == expected


def test_children_die_with_the_coordinator_and_others_rejoin(processes, tiny, expected):
    flags = ("--grpc", free_address(), "--expect-workers", 1)
    server = processes.listen(tiny, *flags)
    processes.join(server.address, "standing")
    child = next(w.pid for w in server.ready().status().workers if w.name == "local-0")
    server.process.kill()
    wait_until(lambda: not is_running(child))
    assert processes.listen(tiny, *flags).ready().generate(SHORT) == expected


@pytest.mark.unsanitized
@pytest.mark.parametrize("while_loading", [False, True])
def test_a_killed_coordinator_leaves_no_weights_in_memory(processes, tmp_path, while_loading):
    model = TinyModel(layers=8, width=512, inner=4608).write(tmp_path / "large.gguf")
    flags = ("--grpc", free_address(), "--expect-workers", 1, "--ctx", 256)
    server = processes.listen(model, *flags)
    standing = processes.join(server.address, "standing")
    wait_until(lambda: server.status().epoch == 1 if while_loading else server.healthy())
    child = next(w.pid for w in server.status().workers if w.name == "local-0")
    share = next(w.weight_bytes for w in server.status().workers if w.name == "standing")
    server.process.kill()
    wait_until(lambda: not is_running(child) and "waiting for a coordinator" in standing.log())
    assert memory_of(standing.pid, "RssAnon") < share / 3
    assert len(api.ids_of(processes.listen(model, *flags).ready().generate(SHORT))) > 0


def test_clients_may_ping_as_often_as_they_like(processes, tiny, expected):
    server = processes.serve(tiny, "--lease", 300)
    options = {"keepalive_time_ms": 100, "keepalive_permit_without_calls": 1}
    options |= {"http2.max_pings_without_data": 0, "use_local_subchannel_pool": 1}
    options = [(f"grpc.{name}", value) for name, value in options.items()]
    busy, idle = (grpc.insecure_channel(server.address, options) for _ in range(2))
    grpc.channel_ready_future(idle).result(PATIENCE)
    states = []
    idle.subscribe(states.append)
    with server.paused():
        call = api.inference_grpc.InferenceStub(busy).Generate.future(SHORT)
        time.sleep(2)
    assert call.result(PATIENCE) == expected
    assert set(states) == {grpc.ChannelConnectivity.READY}


def test_a_long_prefill_on_busy_cores_costs_no_worker_and_no_probe(processes, tiny):
    server = processes.serve(tiny, "--lease", 1, "--max-sequences", 1, "--max-queue", 2)
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(os.cpu_count())]
    try:
        streams = [server.stream(api.request(random_tokens(32000, seed=i), 1)) for i in range(3)]
        wait_until(lambda: server.status().load.queued_requests == 2)
        for _ in range(10):
            assert rest.fetch(server, "/v1/completions", {"prompt": "a"})[0] == 429
            assert [rest.fetch(server, p)[0] for p in ("/health", "/live", "/metrics")] == [200] * 3
            time.sleep(0.3)
        assert server.status().epoch == 1
        assert not any(stream.done() for stream in streams[1:])
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_shuts_down_in_order(processes, tiny, stop):
    server = processes.serve(tiny, "--drain-timeout", 0)
    children = [worker.pid for worker in server.status().workers]
    stream = server.stream(ENDLESS)
    next(stream)
    server.process.send_signal(stop)
    assert "shutting down" in unavailable(lambda: list(stream))
    assert server.process.wait(PATIENCE) == 0
    assert not any(map(is_running, children))


def test_a_taken_port_is_refused(server, tiny):
    assert f"cannot listen on {server.address}" in refusal_of(
        "serve", "-m", tiny, "--grpc", server.address
    )


def test_a_worker_on_another_host(processes, tiny, two_hosts):
    flags = ("--raw", "-n", 12, "--temperature", 0, "--ignore-eos", "--log-level", "error", "the")
    worker = processes.join("192.0.2.1:7070", "remote", "--insecure", prefix=two_hosts[1])
    cluster = ("--grpc", "0.0.0.0:7070", "--insecure", "--expect-workers", 1)
    run = processes.start("run", "-m", tiny, *cluster, *flags, prefix=two_hosts[0])
    assert run.wait(PATIENCE) == 0
    assert "loaded layers" in worker.log()
    assert run.log() == output_of("run", "-m", tiny, *flags)
