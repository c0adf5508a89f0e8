"""Hosts as network namespaces, on a switch that joins only them."""

import ctypes
import json
import os
import shutil
import subprocess

import pytest

from tests.support.processes import Server, wait_until
from tests.support.proxy import Proxy

PORT = 7070
COORDINATOR = f"192.0.2.1:{PORT}"


def _netns(verb, name):
    return subprocess.run(["ip", "netns", verb, name], capture_output=True).returncode == 0


def ip(host, *commands):
    subprocess.run(["ip", "-n", host, "-b", "-"], input="\n".join(commands).encode(), check=True)


class Network:
    """`hosts[i]` is at 192.0.2.(i + 1), and the first has the switch."""

    def __init__(self, size):
        self.hosts = [f"weft-test-{os.getpid()}-host{i}" for i in range(size)]

    def __enter__(self):
        if not shutil.which("ip") or not _netns("add", self.hosts[0]):
            pytest.skip("network namespaces need root and iproute2")
        ip(self.hosts[0], "link add wire type bridge")
        for i, host in enumerate(self.hosts):
            if i > 0:
                assert _netns("add", host)
                ip(self.hosts[0], f"link add port{i} type veth peer name wire netns {host}")
                self.connect(i)
            ip(host, f"address add 192.0.2.{i + 1}/24 dev wire", "link set wire up")
            ip(host, "link set lo up")
        # A switch otherwise takes the address of one of its ports, and changes it with them.
        ip(self.hosts[0], "link set wire address 02:00:00:00:00:01")
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            _netns("delete", host)

    def on(self, i):
        """A command prefix."""
        return ("ip", "netns", "exec", self.hosts[i])

    def connect(self, i):
        ip(self.hosts[0], f"link set port{i} master wire up")

    def cut_off(self, i):
        """Its packets vanish, and neither side is told."""
        ip(self.hosts[0], f"link set port{i} nomaster")

    def start_coordinator(self, processes, model, *flags, prefix=()):
        listening = processes.folder / "listening.json"
        flags = ("--grpc", f"0.0.0.0:{PORT}", "--address-file", listening, *flags)
        flags = ("-m", model, "--local-workers", 0, *flags)
        process = processes.start("serve", *flags, prefix=(*self.on(0), *prefix))
        wait_until(lambda: listening.exists() or process.poll() is not None)
        return process


class Doorway(Proxy):
    """Lets a test reach the coordinator of a network."""

    def __init__(self, network):
        self._host = network.hosts[0]
        super().__init__(f"127.0.0.1:{PORT}")

    def _accept(self):
        with open(f"/run/netns/{self._host}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0  # For this thread alone.
        super()._accept()

    def server(self, process, certs=None):
        path = process.log_path.with_name("doorway.json")
        path.write_text(json.dumps({"grpc": self.address}))
        return Server(process, path, certs)
