"""Real coordinators and workers, as child processes."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import api
from tests.support.program import WEFT

# Seconds. It only ends a test that would otherwise hang.
PATIENCE = 300


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def memory_of(pid, field):
    """In bytes. `field` is VmRSS for now, or VmHWM for the peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


class Process(subprocess.Popen):
    def __init__(self, log_path, command):
        self.log_path = log_path
        with log_path.open("w") as log:
            super().__init__(list(map(str, command)), stdout=log, stderr=log)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def failure(self, status=1):
        """Waits for it to exit with an error, and returns its log."""
        assert self.wait(PATIENCE) == status, self.log()
        return self.log()


class Server:
    def __init__(self, process, address_file, certs=None):
        """With a node's folder, it talks TLS as that node."""
        self.process = process
        self._wait_until(address_file.exists)
        addresses = json.loads(address_file.read_text())
        self.address, self.http_address = addresses["grpc"], addresses.get("http")
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        if certs:
            files = ((certs / name).read_bytes() for name in ("ca.pem", "node.key", "node.pem"))
            credentials = grpc.ssl_channel_credentials(*files)
            self.channel = grpc.secure_channel(self.address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(self.address, options)
        self.inference = api.inference_grpc.InferenceStub(self.channel)

    def _wait_until(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.process.log()

    def status(self):
        stub = api.cluster_grpc.ClusterStub(self.channel)
        return stub.GetStatus(api.cluster.GetStatusRequest(), timeout=PATIENCE)

    def healthy(self):
        stub = health_pb2_grpc.HealthStub(self.channel)
        answer = stub.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE)
        return answer.status == answer.SERVING

    def ready(self):
        self._wait_until(self.healthy)
        return self

    def await_idle(self):
        """Waits until no request is left and every page is back in the pool."""

        def idle():
            load = self.status().load
            return load.running_requests + load.queued_requests + load.kv_tokens_used == 0

        self._wait_until(idle)

    @contextlib.contextmanager
    def paused(self):
        """Freezes the last stage, so that no step completes. The lease must outlast this."""
        pid = self.status().workers[-1].pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def generate(self, request):
        return self.inference.Generate(request, timeout=PATIENCE)

    def generate_all(self, requests):
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(self.generate, requests))

    def stream(self, request, timeout=PATIENCE):
        return self.inference.GenerateStream(request, timeout=timeout)


class Processes:
    """Starts processes with their logs in a folder, and ends them all."""

    def __init__(self, folder, program=WEFT):
        self.folder = folder
        self.program = program
        self.started = []

    def start(self, *arguments, prefix=()):
        log_path = self.folder / f"{len(self.started)}-{arguments[0]}.log"
        self.started.append(Process(log_path, [*prefix, self.program, *arguments]))
        return self.started[-1]

    def listen(self, model, *flags, prefix=()):
        """A server that may still lack its workers."""
        address_file = self.folder / f"{len(self.started)}-address.json"
        flags = ("--grpc", "127.0.0.1:0", "--address-file", address_file, *flags)
        certs = flags[flags.index("--certs") + 1] if "--certs" in flags else None
        return Server(self.start("serve", "-m", model, *flags, prefix=prefix), address_file, certs)

    def serve(self, model, *flags, workers=2, prefix=()):
        return self.listen(model, "--local-workers", workers, *flags, prefix=prefix).ready()

    def expect(self, model, workers, *flags):
        return self.listen(model, "--local-workers", 0, "--expect-workers", workers, *flags)

    def join(self, address, name, *flags, prefix=()):
        flags = ("--join", address, "--name", name, "--threads", 1, *flags)
        return self.start("worker", *flags, prefix=prefix)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.wait()
        for process in self.started:
            print(f"--- {process.log_path.name}\n{process.log()}")
            assert not re.search("Sanitizer|runtime error|bug in Weft", process.log())
