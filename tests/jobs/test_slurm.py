"""`weft slurm`, on a real Slurm."""

import contextlib
import json
import os
import re
import signal
import ssl
import subprocess
from pathlib import Path

import grpc
import openai
import pytest

from tests.support import api, rest
from tests.support.batches import generated, mixed_lines, write_lines
from tests.support.processes import PATIENCE, wait_until
from tests.support.program import WEFT_EMULATED, output_of, refusal_of, run
from tests.support.slurm import Slurm
from tests.support.tiny_model import TinyModel

AWKWARD = 'it\'s a "$(touch pwned)" `touch pwned` #1; 织'
LONG = api.request("the", 2000, {"seed": 1})


@pytest.fixture(scope="module")
def started():
    with Slurm() as slurm:
        yield slurm.start()


@pytest.fixture
def slurm(started, tmp_path, monkeypatch):
    folder = tmp_path / AWKWARD
    folder.mkdir()
    monkeypatch.chdir(folder)
    yield started
    started.cancel_all()
    for log in folder.glob("*.log"):
        print(f"--- {log.name}\n{log.read_text()}")
    assert not list(tmp_path.rglob("pwned"))


class Endpoint:
    """All that it knows, it has from what the command printed."""

    def __init__(self, text):
        self.facts = dict(re.findall(r"^([\w ]+): +(.*)$", text, re.MULTILINE))
        self.job = self.facts.get("Slurm job")
        self.key = Path(self.facts["Key file"]).read_text()
        credentials = grpc.composite_channel_credentials(
            grpc.ssl_channel_credentials(Path(self.facts["CA"]).read_bytes()),
            grpc.access_token_call_credentials(self.key),
        )
        self.channel = grpc.secure_channel(self.facts["gRPC"], credentials)
        self.inference = api.inference_grpc.InferenceStub(self.channel)
        self.jobs = api.jobs_grpc.JobsStub(self.channel)

    def status(self):
        return api.cluster_grpc.ClusterStub(self.channel).GetStatus(api.cluster.GetStatusRequest())

    def pid_of(self, name):
        return next((w.pid for w in self.status().workers if w.name == name and w.layers), None)

    def try_it(self):
        return subprocess.check_output(["bash", "-c", self.facts["Try"]], text=True)


def submit(*arguments, **options):
    return Endpoint(output_of("slurm", *arguments, **options))


def after_requeue(slurm, job, count=1):
    wait_until(lambda: slurm.field(job, "RestartCnt") == str(count))
    wait_until(Path(f"weft-{job}/endpoint").exists)
    return Endpoint(Path(f"weft-{job}/endpoint").read_text())


def parent_of(pid):
    return int(re.search(r"PPid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def coordinator_of(job):
    """It is known by its address file, which is in the test's own folder."""
    flag = os.fsencode(Path(f"weft-{job}/address.json").absolute())
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if flag in (process / "cmdline").read_bytes().split(b"\0"):
                return int(process.name)


def test_serving_outlasts_a_worker_a_task_and_a_requeue(slurm, tiny, server):
    expected = api.ids_of(server.generate(LONG))
    flags = ("-N", 2, "-p", "main", "-t", 30, "-J", AWKWARD, "--ctx", 2048, "--threads", 1)
    endpoint = submit("serve", "-m", tiny, *flags, "--lease", 300)
    job = endpoint.job
    assert (slurm.field(job, "Name"), slurm.field(job, "TimeLimit")) == (AWKWARD, "30:00")
    assert [(w.name, w.threads) for w in endpoint.status().workers] == [("n1-0", 1), ("n2-0", 1)]
    assert endpoint.status().context_tokens == 2048
    assert Path(endpoint.facts["Key file"]).stat().st_mode & 0o077 == 0
    assert endpoint.key not in Path(endpoint.facts["Log"]).read_text()
    endpoint.try_it()
    trust = ssl.create_default_context(cafile=endpoint.facts["CA"])
    http = openai.DefaultHttpxClient(verify=trust, trust_env=False)
    client = openai.OpenAI(
        base_url=endpoint.facts["OpenAI"], api_key=endpoint.key, http_client=http
    )
    assert client.chat.completions.create(model="m", messages=rest.user("a"), max_tokens=1).choices

    for victim in (lambda pid: pid, parent_of):
        pid = endpoint.pid_of("n2-0")
        stream = endpoint.inference.GenerateStream(LONG, timeout=PATIENCE)
        first = next(stream)
        os.kill(victim(pid), signal.SIGKILL)
        assert [id for part in (first, *stream) for id in api.ids_of(part)] == expected
        wait_until(lambda pid=pid: endpoint.pid_of("n2-0") not in (None, pid))

    # With a batch job unfinished, the time limit's signal brings it back, with the same key.
    line = json.dumps({"prompt": "a", "max_tokens": 2000, "ignore_eos": True}) + "\n"
    request = api.jobs.SubmitJobRequest(data=line.encode() * 1000, is_last=True)
    batch = api.jobs.JobRequest(id=endpoint.jobs.SubmitJob(iter([request])).id)
    slurm("scancel", "--batch", "--signal=USR1", job)
    again = after_requeue(slurm, job)
    assert again.key == endpoint.key
    assert again.jobs.CancelJob(batch).requests == 1000
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: slurm.field(job, "State") == "COMPLETED")


def test_a_job_outlasts_a_requeue_its_coordinator_and_a_node(slurm, tiny):
    source = write_lines(Path("-in $x.jsonl").absolute(), mixed_lines(1000, tokens=24))
    flags = ("-m", tiny, source, "--system", AWKWARD + "\r\n\\", "--ctx", 256)
    output_of("job", "run", *flags, "-o", "expected")
    output = Path("out *")
    output.write_text("from another run")
    arguments = ("job", *flags, "-o", output, "-N", 2, "--max-sequences", 4, "--restart")
    endpoint = submit(*arguments)
    job = endpoint.job
    assert "running" in endpoint.try_it()
    assert f"job {job} is already queued" in refusal_of("slurm", *arguments)

    def await_progress():
        size = output.stat().st_size
        wait_until(lambda: output.stat().st_size > size)
        return output.read_text().split("\n")[0]

    first_row = await_progress()
    slurm("scancel", "--batch", "--signal=USR1", job)
    after_requeue(slurm, job)
    await_progress()
    os.kill(coordinator_of(job), signal.SIGKILL)
    after_requeue(slurm, job, 2)

    slurm("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test")
    wait_until(lambda: slurm.field(job, "RestartCnt") == "3")
    slurm("scontrol", "update", "NodeName=n1", "State=RESUME")
    wait_until(lambda: slurm.field(job, "State") == "COMPLETED")
    assert Path(f"weft-{job}.log").read_text().endswith("ending with status 0\n")
    assert output.read_text().startswith(first_row)
    assert generated(output.read_text()) == generated(Path("expected").read_text())


def test_each_gpu_gets_a_worker_that_sees_all_its_nodes(slurm, tmp_path, monkeypatch):
    model = TinyModel(layers=4, width=128, heads=2, head_size=64).write(tmp_path / "m.gguf")
    monkeypatch.setenv("WEFT_EMULATED_GPUS", "2")
    flags = ("serve", "-m", model, "-N", 2, "--gpus-per-node", 2, "--ctx", 256)
    result = run("slurm", *flags, program=WEFT_EMULATED)
    assert "NCCL, which is not encrypted" in result.stderr
    workers = Endpoint(result.stdout).status().workers
    assert sorted((w.name, w.device) for w in workers) == [
        (f"n{node}-{gpu}", f"cuda:{gpu}") for node in (1, 2) for gpu in (0, 1)
    ]
    assert {worker.link for worker in workers[:-1]} == {"nccl"}
    for worker in workers:
        environment = Path(f"/proc/{worker.pid}/environ").read_bytes().split(b"\0")
        assert b"CUDA_VISIBLE_DEVICES=0,1" in environment


def test_what_cannot_work_is_said(slurm, tiny):
    assert "absent.gguf" in refusal_of("slurm", "serve", "-m", "absent.gguf")
    assert "invalid partition" in refusal_of("slurm", "serve", "-m", tiny, "-p", "none")
    assert not slurm("squeue", "--noheader")
    result = run("slurm", "serve", "-m", tiny, "--memory", "1MiB")
    assert (result.returncode, "has failed: see" in result.stderr) == (1, True)
    assert "does not fit" in next(Path().glob("*.log")).read_text()


def test_a_dry_run_prints_a_script_and_does_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ("slurm", "serve", "-m", "hf:no/such", "--dry-run")
    options = ("-N", 3, "--gpus-per-node", "h100:4", "-A", "a b", "--sbatch=--mail-type=END")
    script = output_of(*flags, *options, "--expect-workers", 1)
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for line in ("--gres=gpu:h100:4", '--account="a b"', "--mail-type=END", "--signal=B:USR1@60"):
        assert f"\n#SBATCH {line}\n" in script
    assert "  --expect-workers 13\n" in script
    assert "  --link nccl\n" in script
    assert "  --link nccl\n" not in output_of(*flags, *options, "--link", "auto")
    assert "control character" in refusal_of(*flags, "-A", "a\nrm x")
    assert "cannot set --nodes" in refusal_of(*flags, "--sbatch=--nodes=2")
    assert "needs --device cuda" in refusal_of(*flags, "--sbatch=--gres=gpu:2")
    assert "less than --margin" in refusal_of(*flags, "--drain-timeout", 60)
    assert "could not reach --grpc" in refusal_of(*flags, "-N", 2, "--grpc", "localhost:7070")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", ["2", "1:00", "1:01", "1:00:00", "0-1", "0-1:2", "0-1:2:3"])
def test_the_margin_must_leave_some_of_the_time_that_slurm_grants(slurm, limit):
    job = slurm("sbatch", "--parsable", "--hold", "--time", limit, "--wrap", "true")
    *hours, minutes, _ = map(int, slurm.field(job, "TimeLimit").split(":"))
    seconds = 3600 * sum(hours) + 60 * minutes
    flags = ("slurm", "serve", "-m", "hf:no/such", "--dry-run", "-t", limit, "--margin")
    assert f"is {seconds} seconds to Slurm" in refusal_of(*flags, seconds)
    assert f"USR1@{seconds - 1}\n" in output_of(*flags, seconds - 1)


def test_the_nodes_get_their_flags():
    flags = ("--instruction-set", "portable", "--log-level", "debug")
    script = output_of("slurm", "serve", "-m", "hf:no/such", "--dry-run", *flags)
    own, nodes = re.findall(r"(?ms)^(?:coordinator|node)_flags=\(\n(.*?)^\)", script)
    assert "--instruction-set portable" in nodes and "--instruction-set" not in own
    assert "--log-level debug" in nodes and "--log-level debug" in own


def test_every_flag_of_serve_passes_through():
    def flags_of(*command):
        return set(
            re.findall(r"^  (?:-\w,)?(--[\w-]+)", output_of(*command, "--help"), re.MULTILINE)
        )

    assert "--kv-type" in flags_of("serve")
    assert flags_of("serve") <= flags_of("slurm", "serve") & flags_of("slurm", "job")
