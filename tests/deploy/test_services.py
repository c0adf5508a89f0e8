"""The commands of the Compose file and of the systemd units make a cluster."""

import json
import os
import re
import shutil
import signal

from tests.support import api
from tests.support.containers import Containers, program
from tests.support.network import Network
from tests.support.processes import PATIENCE, Server, wait_until
from tests.support.program import SOURCE, WEFT
from tests.support.proxy import free_address

UNITS = SOURCE / "deploy/systemd"


def test_compose(processes, tiny, tmp_path):
    arguments = ("--file", SOURCE / "deploy/docker/compose.yaml", "config", "--format", "json")
    result = program("docker-compose", *arguments, env=os.environ | {"MODEL": "/cache/m.gguf"})
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    (tmp_path / "cache").mkdir()
    shutil.copy(tiny, tmp_path / "cache" / "m.gguf")
    with Network(3) as network:
        containers = Containers(processes, network, ["coordinator"])
        for host, name in enumerate(["coordinator", "worker", "worker"]):
            mounts = {v["target"]: tmp_path / v["source"] for v in services[name]["volumes"]}
            containers.start(host, services[name]["command"], {}, mounts)
        assert services["worker"]["deploy"]["replicas"] == 2
        port = services["coordinator"]["ports"][1]["target"]
        wait_until(lambda: containers.answers(f"http://192.0.2.1:{port}/health"))
        assert containers.answers(f"http://192.0.2.1:{port}/v1/batches")


def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS.glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("=weft ", f"={WEFT} "))
    result = program("systemd-analyze", "verify", *tmp_path.iterdir())
    assert (result.returncode, result.stderr) == (0, "")


def test_the_units_commands(processes, tiny, tmp_path):
    def start(unit, flags):
        text = (UNITS / f"weft-{unit}.service").read_text()
        command = re.search(rf"ExecStart=weft (.*) \$WEFT_{unit.upper()}_FLAGS\n", text)[1]
        return processes.start(*command.replace("%S", str(tmp_path)).split(), *flags)

    address, listening = free_address(), tmp_path / "address.json"
    flags = ("--grpc", address, "--http", "127.0.0.1:0", "--address-file", listening)
    flags += ("-m", tiny, "--local-workers", 0, "--expect-workers", 2)
    node = start("node", ("--join", address, "--local-workers", 2, "--name", "n"))
    server = Server(start("serve", flags), listening).ready()
    reply = server.generate(api.request("a", 5))

    victim = server.status().workers[0].pid
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: len({w.pid for w in server.status().workers if w.layers} - {victim}) == 2)
    assert sorted(worker.name for worker in server.status().workers) == ["n-0", "n-1"]
    assert server.generate(api.request("a", 5)) == reply
    for process in (node, server.process):
        process.terminate()
        assert process.wait(PATIENCE) == 0
