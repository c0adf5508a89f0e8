"""Injects faults into a cluster while clients stream, and compares every stream with a calm run.

usage: python -m tests.cluster.chaos [--faults 200] [--seed 1]
"""

import argparse
import json
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import api
from tests.support.network import COORDINATOR, Doorway, Network
from tests.support.processes import PATIENCE, Processes, wait_until
from tests.support.program import WEFT, WEFT_EMULATED, output_of, run
from tests.support.tiny_model import TinyModel, random_tokens

CLIENTS = 8
HOSTS = 4
FAULTS = ("kill", "freeze", "partition", "restart", "join", "drain")
State = api.cluster.ClusterStatus


def make_requests(tokens):
    """Plain, with several samples, beams, under a schema and scored, after a shared prefix."""
    schema = json.dumps({"type": "array", "items": {"type": "integer"}, "minItems": 99})
    kinds = [
        {},
        {"n": 2},
        {"beam_width": 3, "n": 3},
        {"json_schema": schema, "ignore_eos": False},
        {"score_prompt_from": 1},
    ]
    requests = []
    for i in range(CLIENTS):
        kind = kinds[i % len(kinds)]
        sampling = None if "beam_width" in kind else {"seed": i, "repeat_penalty": 1.1}
        prompt = random_tokens(tokens, seed=0) + random_tokens(i + 1, seed=i)
        fields = {"logprobs": 1, "no_prefix_cache": False} | kind
        requests.append(api.request(prompt, tokens, sampling, **fields))
    return requests


class Client:
    def __init__(self, server, request):
        self.server, self.request = server, request
        self.parts = self.streams = 0
        self.expected = self.listen()

    def listen(self):
        heard = {}
        for part in self.server.stream(self.request):
            self.parts += 1
            heard.setdefault("prompt", []).extend(part.prompt_tokens)
            for choice in part.choices:
                if choice.tokens:
                    heard.setdefault(choice.index, []).append(choice)
        return heard

    def run(self, done):
        while not done.is_set():
            assert self.listen() == self.expected
            self.streams += 1


class Workers:
    """At most one on each host but the first."""

    def __init__(self, processes, network, flags_for, choose):
        self.processes, self.network = processes, network
        self.flags_for, self.choose = flags_for, choose
        self.running, self.impaired, self.drained = {}, {}, []

    def healthy(self):
        return [host for host in self.running if host not in self.impaired]

    def start(self, host):
        name = f"w{host}-{len(self.processes.started)}"
        flags = ("--drain-timeout", 2, *self.flags_for(host))
        process = self.processes.join(COORDINATOR, name, *flags, prefix=self.network.on(host))
        process.name, self.running[host] = name, process

    def inject(self, fault, drain):
        """Returns False if that cannot be done now."""
        vacant = [host for host in range(1, HOSTS + 1) if host not in self.running]
        if not (hosts := vacant if fault == "join" else self.healthy()):
            return False
        host = self.choose.choice(hosts)
        process = self.running.get(host)
        if fault in ("kill", "restart"):
            self.running.pop(host).kill()
        if fault in ("join", "restart"):
            self.start(host)
        elif fault == "freeze":
            process.send_signal(signal.SIGSTOP)
            self.impaired[host] = lambda: process.send_signal(signal.SIGCONT)
        elif fault == "partition":
            self.network.cut_off(host)
            self.impaired[host] = lambda: self.network.connect(host)
        elif fault == "drain":
            if not drain(process):
                return False
            self.drained.append(self.running.pop(host))
        return True

    def heal(self):
        while self.impaired:
            self.impaired.popitem()[1]()

    def top_up(self):
        while len(self.running) < 2:
            self.inject("join", None)


def await_state(server, states, seconds):
    deadline = time.monotonic() + seconds
    while (state := server.status().state) not in states and time.monotonic() < deadline:
        time.sleep(0.001)
    return state


def storm(server, workers, clients, futures, count, choose, drain):
    """Faults come in bursts of up to three, and every client must get on between bursts."""
    tally, deck = Counter(), []
    while sum(tally[fault] for fault in FAULTS) < count:
        for place in range(choose.choice([1, 1, 2, 3])):
            wanted = [State.STATE_LOADING] if choose.random() < 0.6 else [State.STATE_WAITING]
            state = await_state(server, wanted if place else [State.STATE_SERVING], 1.5)
            deck = deck or choose.sample(FAULTS, len(FAULTS))
            load = server.status().load
            if load.running_requests + load.queued_requests > 0 and workers.inject(deck[-1], drain):
                tally.update([deck[-1], State.State.Name(state)])
            deck.pop()
        if workers.impaired:
            time.sleep(choose.choice([0.3, 1.5, 1.5]))  # The lease is 1 s.
        workers.heal()
        workers.top_up()
        await_state(server, [State.STATE_WAITING], 0.2)
        for _ in range(2):  # The first part may have been on its way.
            before = [client.parts for client in clients]
            wait_until(
                lambda before=before: (
                    any(future.done() for future in futures)
                    or all(c.parts > parts for c, parts in zip(clients, before, strict=True))
                )
            )
        if any(future.done() for future in futures):
            break
    return tally


def wreak(folder, split, faults, seed, gpus=False):
    """Returns a tally of the faults, of the states that they found, and of the streams."""
    choose = random.Random(seed)
    shape = {"width": 64, "inner": 64, "heads": 1, "kv_heads": 1, "head_size": 64} if gpus else {}
    model = TinyModel(layers=4, experts=7, types=["Q8_0"], **shape).write(folder / "model.gguf")
    output_of("certs", folder / "certs")
    certs = folder / "certs" / "node"
    flags = ("--certs", certs, "--expect-workers", 3, "--split", split, "--kv-tokens", 2048)
    flags += ("--lease", 1, "--grace", PATIENCE, *(("--link", "nccl") if gpus else ()))

    def flags_for(host):
        return ("--certs", certs, "--memory", "2GiB", *(("--device", f"cuda:{host - 1}") * gpus))

    with (
        Network(HOSTS + 1) as network,
        Processes(folder, WEFT_EMULATED if gpus else WEFT) as processes,
        Doorway(network) as doorway,
    ):
        server = doorway.server(network.start_coordinator(processes, model, *flags), certs)
        workers = Workers(processes, network, flags_for, choose)
        for host in (1, 2, 3):
            workers.start(host)
        clients = [Client(server.ready(), request) for request in make_requests(4 if gpus else 70)]

        def drain(process):
            if process.name not in [worker.name for worker in server.status().workers]:
                return False
            if choose.random() < 0.5:
                process.terminate()
                return True
            return run("drain", "--server", doorway.address, "--certs", certs, process.name).stdout

        done = threading.Event()
        with ThreadPoolExecutor(CLIENTS) as pool:
            futures = [pool.submit(client.run, done) for client in clients]
            try:
                tally = storm(server, workers, clients, futures, faults, choose, drain)
            finally:
                done.set()
            for future in futures:
                future.result()
        server.await_idle()
        assert [process.wait(PATIENCE) for process in workers.drained] == [0] * len(workers.drained)
        tally.update(streams=sum(c.streams for c in clients), epochs=server.status().epoch)
        return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    tallies = {}
    for split in ("layers", "experts"):
        with tempfile.TemporaryDirectory() as folder:
            tallies[split] = wreak(Path(folder), split, options.faults // 2, options.seed)
    print(json.dumps(tallies, indent=2, sort_keys=True))
