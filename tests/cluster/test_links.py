"""NCCL links between emulated GPUs, with the stand-in library of tests/support/nccl."""

import re
import shutil
import signal

import numpy as np
import pytest

from tests.support import api
from tests.support.processes import PATIENCE, Processes, wait_until
from tests.support.program import WEFT_EMULATED
from tests.support.tiny_model import TinyModel, random_tokens

# Several chunks, so that transfers overlap, and then decoding.
REQUEST = api.request(random_tokens(20, seed=1), 4, logits=True, score_prompt_from=1)
FLAGS = ("--ctx", 1024, "--kv-tokens", 1024, "--step-tokens", 8)
# The check of a link gets a quarter of it.
SHORT_TIMEOUT = ("--step-timeout", 12)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("WEFT_EMULATED_GPUS", "3")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    shape = {"layers": 3, "width": 64, "inner": 64, "heads": 1, "kv_heads": 1, "head_size": 64}
    return TinyModel(**shape, types=["Q8_0"]).write(tmp_path_factory.mktemp("links") / "m.gguf")


def bits_of(server):
    return api.logits_of(server.generate(REQUEST)).view(np.uint32).tolist()


@pytest.fixture(scope="module")
def expected(model):
    with Processes(model.parent, WEFT_EMULATED) as processes:
        return bits_of(processes.serve(model, *FLAGS, "--device", "cuda", workers=1))


def links_of(server):
    return [worker.link for worker in server.status().workers]


def start(emulated, model, *flags, **workers):
    """Each worker has a GPU of its own and the variables given for it."""
    server = emulated.expect(model, len(workers), *FLAGS, *flags)
    return server, {
        name: emulated.join(server.address, name, "--device", f"cuda:{i}", prefix=("env", *env))
        for i, (name, env) in enumerate(workers.items())
    }


def interfaces_of(process):
    return set(re.findall(r'NCCL rank \d has interface "(.*)"', process.log()))


@pytest.mark.parametrize("link", ["nccl", "grpc"])
@pytest.mark.parametrize("workers", [2, 3])
def test_either_link_gives_the_bits_of_one_worker(emulated, model, expected, workers, link):
    server = emulated.serve(model, *FLAGS, "--device", "cuda", "--link", link, workers=workers)
    assert links_of(server) == [link] * (workers - 1) + ["grpc"]
    assert bits_of(server) == expected
    assert interfaces_of(server.process) == ({"=lo"} if link == "nccl" else set())


def test_a_stalled_check_falls_back_with_a_notice(emulated, model, expected):
    stalled = ["WEFT_NCCL_FAULT=stall-transfer"]
    server, _ = start(emulated, model, *SHORT_TIMEOUT, a=[], b=[], c=stalled)
    assert links_of(server.ready()) == ["nccl", "grpc", "grpc"]
    notice = "worker b at .*falling back to gRPC: link with worker c at .*did not finish .* in 3 s"
    assert re.search(notice, server.process.log())
    assert bits_of(server) == expected


def test_a_stalled_check_stops_the_start_if_nccl_was_asked_for(emulated, model):
    stalled = ["WEFT_NCCL_FAULT=stall-init"]
    server, _ = start(emulated, model, *SHORT_TIMEOUT, "--link", "nccl", a=[], b=stalled)
    last_line = server.process.failure().splitlines()[-1]
    for part in ("worker a at ", "worker b at ", "NCCL did not finish"):
        assert part in last_line


def test_one_worker_cannot_load_the_library(emulated, model, expected, tmp_path):
    server = emulated.expect(model, 2, *FLAGS)
    emulated.join(server.address, "a", "--device", "cuda:0")
    # A copy has no stand-in beside it, and an empty file keeps the loader from the real library.
    emulated.program = shutil.copy(WEFT_EMULATED, tmp_path)
    (tmp_path / "libnccl.so.2").touch()
    prefix = ("env", f"LD_LIBRARY_PATH={tmp_path}")
    emulated.join(server.address, "b", "--device", "cuda:1", prefix=prefix)
    assert links_of(server.ready()) == ["grpc", "grpc"]
    notice = "worker a at .*worker b at .*at that end: cannot load NCCL: .*libnccl.so.2"
    assert re.search(notice, server.process.log())
    assert bits_of(server) == expected


# A survivor has a transfer under way with the victim, and the middle one has two communicators.
@pytest.mark.parametrize(
    ("fault", "victim"), [(signal.SIGKILL, "b"), (signal.SIGSTOP, "a"), (signal.SIGSTOP, "c")]
)
def test_the_survivors_link_up_again(emulated, model, expected, fault, victim):
    server, workers = start(emulated, model, "--link", "nccl", "--lease", 2, a=[], b=[], c=[])
    request = api.request(random_tokens(200, seed=2), 10, logprobs=1)
    reply = server.ready().inference.Generate.future(request)
    wait_until(lambda: server.status().load.steps > 1)
    workers[victim].send_signal(fault)
    assert reply.result() == server.generate(request)
    assert bits_of(server) == expected
    assert links_of(server) == ["nccl", "grpc"]


def test_the_users_interface_stands(emulated, model, tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=fabric\n")
    in_file = [f"NCCL_CONF_FILE={tmp_path / 'nccl.conf'}"]
    server, workers = start(emulated, model, a=["NCCL_SOCKET_IFNAME=^docker"], b=in_file)
    server.ready()
    assert interfaces_of(workers["a"]) == {"^docker"}
    assert interfaces_of(workers["b"]) == {""}


def test_the_interface_leads_to_the_other_host(emulated, model, two_hosts):
    """The local worker joins by loopback, which its neighbour cannot reach."""
    remote = emulated.join(
        "192.0.2.1:7070", "remote", "--device", "cuda:1", "--insecure", prefix=two_hosts[1]
    )
    cluster = ("--grpc", "0.0.0.0:7070", "--insecure", "--local-workers", 1, "--expect-workers", 1)
    flags = (*FLAGS, *cluster, "--device", "cuda", "--link", "nccl", "--raw", "-n", 2, "the")
    run = emulated.start("run", "-m", model, *flags, prefix=two_hosts[0])
    assert run.wait(PATIENCE) == 0
    assert interfaces_of(run) == interfaces_of(remote) == {"=wire"}
