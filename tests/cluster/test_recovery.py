"""A worker that is lost, joins or drains costs running streams a pause and nothing else."""

import ctypes
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.support import api, rest
from tests.support.network import COORDINATOR, Doorway, Network, ip
from tests.support.processes import PATIENCE, Processes, memory_of, wait_until
from tests.support.program import output_of, refusal_of
from tests.support.proxy import Proxy, free_address
from tests.support.tiny_model import TinyModel, random_tokens

ANY_CHILD = 0x40000000  # waitpid's __WALL.
SAMPLING = {"seed": 1, "repeat_penalty": 1.1}
LONG = api.request(random_tokens(100, seed=1), 600, SAMPLING, logprobs=0, score_prompt_from=1)


def tokens_of(parts):
    return [t for part in parts for t in (*part.prompt_tokens, *part.choices[0].tokens)]


@pytest.fixture(scope="module")
def expected(server):
    return tokens_of(server.stream(LONG))


def interrupted(server, fault, request=LONG):
    """The request's parts, with `fault` called while it is in the middle of its reply."""
    before = server.ready().status().load.steps
    stream = server.stream(request)
    wait_until(lambda: server.status().load.steps > before + 10)
    with server.paused():
        assert server.status().load.running_requests == 1
        fault()
    return list(stream)


def start(processes, model, names, *flags, memory="1GiB"):
    server = processes.expect(model, len(names), *flags)

    def join(name, *more):
        return processes.join(server.address, name, "--memory", memory, *more)

    workers = {name: join(name) for name in names}
    return server.ready(), workers, join


def layers_of(server):
    return {worker.name: worker.layers for worker in server.status().workers}


def budget_for_half(model, context):
    flags = ("--devices", "2xcpu:1GiB", "--kv-tokens", context, "--json")
    plan = output_of("plan", "-m", model, *flags)
    parts = ("weight_bytes", "cache_bytes", "scratch_bytes")
    return max(sum(worker[part] for part in parts) for worker in json.loads(plan)["workers"])


def start_pair_that_need_each_other(processes, tiny, *flags):
    return start(processes, tiny, "ab", "--ctx", 32768, *flags, memory=budget_for_half(tiny, 32768))


@pytest.mark.parametrize("victim", "abc")
def test_a_killed_worker_costs_no_token(processes, tiny, expected, victim):
    server, workers, _ = start(processes, tiny, "abc")
    assert tokens_of(interrupted(server, workers[victim].kill)) == expected
    assert set(layers_of(server)) == set("abc") - {victim}


def test_a_frozen_worker_is_replaced_and_does_no_harm_when_it_thaws(processes, tiny, expected):
    server, workers, _ = start(processes, tiny, "abc", "--lease", 2)
    stream = server.stream(LONG)
    first = next(stream)
    workers["b"].send_signal(signal.SIGSTOP)
    wait_until(lambda: server.status().epoch == 2 and server.healthy())
    workers["b"].send_signal(signal.SIGCONT)
    assert tokens_of([first, *stream]) == expected
    assert re.search("worker b at .* was lost: it has been silent", server.process.log())
    wait_until(lambda: layers_of(server).get("b"))


def freeze_busiest_thread(pid):
    """Its process goes on with its heartbeats. Returns the thread's id, for the tracer to reap."""

    def ticks(thread):
        return sum(map(int, (thread / "stat").read_text().split()[13:15]))

    thread = int(max(Path(f"/proc/{pid}/task").iterdir(), key=ticks).name)
    seize, interrupt = 0x4206, 0x4207
    if any(ctypes.CDLL(None).ptrace(request, thread, 0, 0) for request in (seize, interrupt)):
        pytest.skip("ptrace is not allowed")
    os.waitpid(thread, ANY_CHILD)
    return thread


def test_a_worker_that_is_stuck_when_its_epoch_ends_is_dropped_and_exits(processes, tiny, expected):
    server, workers, _ = start(processes, tiny, "abc", "--step-timeout", 3)
    server.generate(api.request(random_tokens(3000, seed=1), 100))
    thread = freeze_busiest_thread(workers["b"].pid)
    workers["c"].kill()
    assert tokens_of(server.stream(LONG)) == expected
    assert set(layers_of(server)) == {"a"}
    os.waitpid(thread, ANY_CHILD)
    assert "has been stuck" in workers["b"].failure(os.EX_TEMPFAIL)


def test_beams_go_on(processes, tiny):
    server, workers, _ = start(processes, tiny, "abc")
    request = api.request(random_tokens(100, seed=1), 200, beam_width=4, n=4, logprobs=1)
    undisturbed = server.generate(request)
    assert interrupted(server, workers["a"].kill, request) == [undisturbed]


def test_a_cut_link_costs_no_token(processes, tiny, expected):
    server, inner = processes.expect(tiny, 2), free_address()
    with Proxy(inner) as proxy:
        processes.join(server.address, "a")
        processes.join(server.address, "b", "--listen", inner, "--advertise", proxy.address)
        assert tokens_of(interrupted(server, proxy.cut)) == expected
        assert [worker.link for worker in server.status().workers] == ["grpc", "grpc"]
    assert "link with worker" in server.process.log()


def loads_of(server, epoch):
    """What each worker has read for this epoch, and what it holds."""
    wait_until(lambda: server.status().epoch == epoch and server.healthy())
    server.generate(api.request("a", 1))
    wait_until(lambda: all(w.busy_seconds for w in holders_of(server)))
    holders = holders_of(server)
    return {w.name: (w.loaded_bytes - w.kept_bytes, w.loaded_bytes) for w in holders}


def holders_of(server):
    return [worker for worker in server.status().workers if worker.layers + worker.experts]


@pytest.mark.parametrize("split", ["layers", "experts"])
def test_only_what_was_lost_is_loaded_again(processes, tmp_path, split):
    model = TinyModel(layers=9, experts=12, used=9).write(tmp_path / "moe.gguf")
    server, workers, join = start(processes, model, "abc", "--split", split)
    join("z", "--spare")
    wait_until(lambda: "z" in layers_of(server))
    reply = server.generate(api.request("the", 9, logprobs=1))
    first = loads_of(server, 1)
    # Norms' vectors are always read again.
    margin = 0.01 * sum(held for _, held in first.values())

    workers["a"].kill()
    second = loads_of(server, 2)
    read = {name: read for name, (read, _) in second.items()}
    assert read == pytest.approx({"z": first["a"][1], "b": 0, "c": 0}, abs=margin)

    workers["b"].kill()
    assert sum(read for read, _ in loads_of(server, 3).values()) < second["b"][1] + margin
    assert server.generate(api.request("the", 9, logprobs=1)) == reply


@pytest.mark.unsanitized
def test_kept_weights_stay_within_the_budget_as_shares_move(processes, tmp_path):
    model = TinyModel(layers=8, width=512, inner=2304).write(tmp_path / "large.gguf")
    budget = budget_for_half(model, 256)
    server, workers, join = start(processes, model, "abc", "--ctx", 256, memory=budget)
    reply = server.generate(api.request("a", 4))
    for leaving, coming in ("ad", "be", "cf"):
        workers.pop(leaving).kill()
        assert server.generate(api.request("a", 4)) == reply
        workers[coming] = join(coming)
        wait_until(lambda name=coming: layers_of(server).get(name) and server.healthy())
        assert all(memory_of(worker.pid, "VmHWM") <= budget for worker in workers.values())


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_readiness_names_the_missing_worker_and_returns_with_it(processes, tiny, expected, fault):
    server, workers, join = start_pair_that_need_each_other(
        processes, tiny, "--grace", 0.5, "--lease", 1
    )
    workers["b"].send_signal(fault)
    wait_until(lambda: "does not fit" in server.status().detail)
    assert not server.healthy()
    for arguments in [("/health",)] + [("/v1/completions", {"prompt": "a"})] * 5:
        status, body = rest.fetch(server, *arguments)
        assert status == 503
        assert re.search("worker b at .*does not fit", body["error"]["message"])
    join("b")
    assert tokens_of(server.ready().stream(LONG)) == expected


def test_streams_wait_through_the_grace_period_for_a_worker(processes, tiny, expected):
    server, workers, join = start_pair_that_need_each_other(processes, tiny, "--grace", PATIENCE)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(interrupted, server, workers["a"].kill)
        wait_until(lambda: "does not fit" in server.status().detail)
        arrived = server.stream(LONG)
        wait_until(lambda: server.status().load.queued_requests == 2)
        join("c")
        assert tokens_of(running.result()) == tokens_of(arrived) == expected


def test_a_stream_that_cannot_go_on_ends_with_an_error(processes, tiny):
    server, workers, _ = start_pair_that_need_each_other(processes, tiny, "--grace", 0.2)
    with pytest.raises(grpc.RpcError, match="worker a at ") as caught:
        interrupted(server, workers["a"].kill)
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_stream_that_outgrows_the_survivors_is_never_cut_quietly(processes, tmp_path):
    model = TinyModel(layers=8, kv_heads=6, head_size=128, context=2048).write(tmp_path / "m.gguf")
    server, workers, _ = start(processes, model, "ab", memory=budget_for_half(model, 2048))
    with pytest.raises(grpc.RpcError, match="hold a context of only"):
        interrupted(server, workers["a"].kill, api.request(random_tokens(300, seed=1), 1700))
    assert len(api.ids_of(server.generate(api.request("a", 5)))) == 5
    context = server.status().context_tokens
    for prompt in (context - 10, context + 10):
        with pytest.raises(grpc.RpcError, match="hold a context of only"):
            server.generate(api.request(random_tokens(prompt, seed=1), 100))


def test_a_request_that_keeps_killing_workers_is_failed(processes, tiny, expected):
    server, workers, _ = start(processes, tiny, "abcde", "--lease", 300)
    # Its prompt takes long enough for each worker to be killed before there is any output.
    stream = server.stream(api.request(random_tokens(30000, seed=1), 1))
    for epoch, name in enumerate("abcd", 1):
        wait_until(lambda e=epoch: (s := server.status()).epoch == e and s.load.steps > 0)
        workers[name].kill()
    with pytest.raises(grpc.RpcError, match="failed 4 times in a row") as caught:
        list(stream)
    assert caught.value.code() == grpc.StatusCode.INTERNAL
    assert tokens_of(server.stream(LONG)) == expected


def test_with_exit_after_every_process_fails(processes, tiny):
    memory = budget_for_half(tiny, 32768)
    flags = ("--ctx", 32768, "--exit-after", 1, "--lease", 1)
    server, workers, _ = start(processes, tiny, "abc", *flags, memory=memory)
    workers["a"].kill()
    workers["b"].send_signal(signal.SIGSTOP)
    for log in (server.process.failure(), workers["c"].failure()):
        assert re.search("has not been served for 1 s: .*does not fit", log.splitlines()[-1])
    workers["b"].send_signal(signal.SIGCONT)
    assert "no coordinator" in workers["b"].failure().splitlines()[-1]


def test_workers_join_and_drain_under_a_stream(processes, tiny, expected):
    server, workers, join = start(processes, tiny, "abc", "--lease", 300)

    def after_next_epoch(action):
        def fault():
            epoch = server.status().epoch
            action()
            wait_until(lambda: server.status().epoch > epoch)

        return fault

    def drain(name):
        return lambda: processes.start("drain", "--server", server.address, name)

    def first():
        return workers[server.status().workers[0].name]

    for action in (lambda: workers.update(d=join("d")), lambda: first().terminate(), drain("d")):
        assert tokens_of(interrupted(server, after_next_epoch(action))) == expected
    assert processes.started[-1].wait(PATIENCE) == 0
    assert len(layers_of(server)) == 2
    assert [w.wait(PATIENCE) for name, w in workers.items() if name not in layers_of(server)] == [
        0,
        0,
    ]
    assert " E " not in server.process.log()


def test_a_worker_that_is_needed_is_drained_only_by_force(processes, tiny):
    server, workers, _ = start_pair_that_need_each_other(processes, tiny)
    flags = ("drain", "--server", server.address)
    assert "0 workers have the name" in refusal_of(*flags, "nobody")
    assert "the others cannot do without worker a" in refusal_of(*flags, "a")
    assert server.healthy()
    output_of(*flags, "--force", "a")
    assert workers["a"].wait(PATIENCE) == 0
    assert "worker a at " in server.status().detail


def test_sigterm_to_every_process_lets_streams_finish(processes, tiny, expected):
    server = processes.serve(tiny, "--lease", 300)
    pids = [server.process.pid, *(worker.pid for worker in server.status().workers)]
    parts = interrupted(server, lambda: [os.kill(pid, signal.SIGTERM) for pid in pids])
    assert tokens_of(parts) == expected
    assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("split", ["layers", "experts"])
def test_a_link_that_cannot_be_made_is_relayed(processes, tmp_path, split):
    model = TinyModel(experts=7).write(tmp_path / "moe.gguf")
    alone = tokens_of(processes.serve(model, workers=1).stream(LONG))
    with Network(3) as network, Doorway(network) as doorway:
        flags = ("--insecure", "--expect-workers", 2, "--split", split)
        server = doorway.server(network.start_coordinator(processes, model, *flags))
        for host, other in ((1, 3), (2, 2)):
            ip(network.hosts[host], f"route add prohibit 192.0.2.{other}")
            processes.join(COORDINATOR, f"w{host}", "--insecure", prefix=network.on(host))
        assert tokens_of(server.ready().stream(LONG)) == alone
        assert server.status().workers[1].link == "relay"
    notice = "w1 at 192.0.2.2:.* cannot reach worker w2 at 192.0.2.3:.* will relay"
    assert re.search(notice, server.process.log())


@pytest.mark.unsanitized
def test_the_relay_carries_more_than_a_client_may_send(processes, tmp_path):
    shape = {"width": 8192, "inner": 32, "heads": 1, "kv_heads": 1, "head_size": 32}
    model = TinyModel(**shape, types=["Q8_0"]).write(tmp_path / "wide.gguf")
    request = api.request(random_tokens(4000, seed=1), 2, logprobs=0)
    server = processes.expect(model, 2, "--step-tokens", 2100)
    processes.join(server.address, "a")
    processes.join(server.address, "b", "--advertise", free_address())
    assert server.ready().status().workers[0].link == "relay"
    assert server.generate(request) == processes.serve(model, workers=1).generate(request)


def test_ipv6(processes, tiny, expected):
    server = processes.expect(tiny, 2, "--grpc", "[::1]:0", "--http", "[::1]:0")
    for name in "ab":
        processes.join(server.address, name)
    assert tokens_of(server.ready().stream(LONG)) == expected
    assert all(worker.address.startswith("[::1]:") for worker in server.status().workers)
    assert rest.fetch(server, "/health")[0] == 200


def test_four_clusters_start_at_once_on_one_host(tiny, tmp_path, expected):
    def serve_once(i):
        (tmp_path / str(i)).mkdir()
        with Processes(tmp_path / str(i)) as own:
            server = own.serve(tiny)
            return len(server.status().workers), tokens_of(server.stream(LONG))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve_once, range(4))) == [(2, expected)] * 4
