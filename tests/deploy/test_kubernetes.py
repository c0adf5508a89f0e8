"""The Helm chart is valid, and its containers' commands make a cluster."""

import base64
import json
import os
import shutil

import kubernetes_validate
import pytest
import yaml

from tests.support.batches import generated, mixed_lines, write_lines
from tests.support.containers import Containers, program
from tests.support.network import Network
from tests.support.processes import PATIENCE, wait_until
from tests.support.program import SOURCE, output_of

CHART = SOURCE / "deploy/kubernetes/weft"
AWKWARD = 'a: "b" $(HOME) {{ c }}\n# 织'
JOB = {"enabled": True, "existingClaim": "data", "args": ["--system", AWKWARD, "--seed", 12345678]}
ON_GPUS = {
    "model": "/models/m.gguf",
    "models": {"existingClaim": "models", "shared": True},
    "image": {"pullSecrets": [{"name": "registry"}]},
    "coordinator": {"storageClass": "fast", "env": [{"name": "HF_TOKEN", "value": "x"}]},
    "workers": {"gpus": 8, "runtimeClassName": "nvidia", "resources": {"limits": {"cpu": "8"}}},
    "tls": {"existingSecret": "tls"},
    "apiKeys": {"existingSecret": "keys"},
    "job": JOB,
}


def helm(*arguments, values):
    return program("helm", *arguments, CHART, "--values", "-", input=json.dumps(values))


def render(values):
    result = helm("template", "test", values=values)
    assert result.returncode == 0, result.stderr
    return {item["metadata"]["name"]: item for item in yaml.safe_load_all(result.stdout)}


def pod_of(item):
    return item["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [{}, ON_GPUS], ids=["default", "gpus"])
def test_the_chart_is_valid(values):
    linted = helm("lint", "--strict", values=values)
    assert linted.returncode == 0, linted.stdout
    items = render(values)
    assert len(items) >= 5
    for item in items.values():
        kubernetes_validate.validate(item, "1.37", strict=True)


def test_its_version_is_the_programs():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert output_of("--version") == f"weft {chart['appVersion']}\n"
    assert f"weft:{chart['appVersion']}\n" in (SOURCE / "deploy/docker/compose.yaml").read_text()


def test_gpu_workers_get_their_cards_and_shared_memory():
    items = render(ON_GPUS)
    pod = pod_of(items["test-weft-workers"])
    (container,) = pod["containers"]
    assert container["image"].endswith("-cuda")
    assert container["resources"]["limits"] == {"cpu": "8", "nvidia.com/gpu": "8"}
    (name,) = (m["name"] for m in container["volumeMounts"] if m["mountPath"] == "/dev/shm")
    assert {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}} in pod["volumes"]
    assert "--expect-workers=16" in pod_of(items["test-weft-coordinator"])["containers"][0]["args"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"worker": {}}, "worker"),
        ({"workers": {"gpu": 8}}, "gpu"),
        ({"models": {"shared": True}}, "needs models.existingClaim"),
        ({"job": {"enabled": True}}, "job.existingClaim must name"),
    ],
)
def test_wrong_values_are_refused(values, message):
    assert message in helm("template", "test", values=values).stderr


def start_pod(containers, items, name, host, folder):
    """As a kubelet would, with claims as folders in `folder`."""
    pod = pod_of(items[name])
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = {}
    for mount in container["volumeMounts"]:
        volume = volumes.get(mount["name"], {})
        own = f"{name}-{host}-{mount['name']}"
        place = folder / volume.get("persistentVolumeClaim", {}).get("claimName", own)
        place.mkdir(exist_ok=True)
        mounts[mount["mountPath"]] = place
        if secret := volume.get("secret"):
            data = items[secret["secretName"]]["data"]
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (place / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
    assert container["command"] == ["weft"]
    assert not any("$(" in argument.replace("$$", "") for argument in container["args"])
    arguments = [argument.replace("$$", "$") for argument in container["args"]]
    environment = {variable["name"]: variable["value"] for variable in container.get("env", [])}
    return containers.start(host, arguments, environment, mounts)


def test_its_commands_serve_a_job_through_a_restart(processes, tiny, tmp_path):
    for claim in ("models", "data"):
        (tmp_path / claim).mkdir()
    shutil.copy(tiny, tmp_path / "models" / "m.gguf")
    source = write_lines(tmp_path / "data" / "in.jsonl", mixed_lines(20))
    output_of("job", "run", "-m", tiny, source, "-o", tmp_path / "expected", *JOB["args"])
    items = render({"model": "/models/m.gguf", "models": {"existingClaim": "models"}, "job": JOB})
    services = [name for name, item in items.items() if item["kind"] == "Service"]
    assert items["test-weft-join"]["spec"]["publishNotReadyAddresses"]
    (coordinator,) = pod_of(items["test-weft-coordinator"])["containers"]

    with Network(4) as network:
        containers = Containers(processes, network, services)

        def start(name, host):
            return start_pod(containers, items, f"test-weft-{name}", host, tmp_path)

        def passes(probe):
            get = coordinator[probe]["httpGet"]
            (port,) = (p["containerPort"] for p in coordinator["ports"] if p["name"] == get["port"])
            return containers.answers(f"{get['scheme']}://192.0.2.1:{port}{get['path']}")

        first = start("coordinator", 0)
        wait_until(lambda: passes("startupProbe"))
        assert (passes("livenessProbe"), passes("readinessProbe")) == (True, False)
        job = start("job-1", 3)
        wait_until((tmp_path / "data" / "out.jsonl").exists)
        first.kill()
        job.failure(os.EX_TEMPFAIL)

        second = start("coordinator", 0)
        workers = [start("workers", host) for host in (1, 2)]
        wait_until(lambda: passes("readinessProbe"))
        job = start("job-1", 3)
        assert job.wait(PATIENCE) == 0
        assert "found an earlier run" in job.log()
        for process in (*workers, second):
            process.terminate()
            assert process.wait(PATIENCE) == 0
    output = (tmp_path / "data" / "out.jsonl").read_text()
    assert generated(output) == generated((tmp_path / "expected").read_text())
