"""Jobs on a server, through gRPC and `weft job`."""

import json
import signal

import grpc
import pytest

from tests.support import api, rest
from tests.support.batches import generated, mixed_lines, small_disk, write_lines
from tests.support.processes import PATIENCE, memory_of, wait_until
from tests.support.program import output_of, refusal_of, run
from tests.support.tiny_model import TinyModel, random_tokens

ENDLESS = {"prompt": "a", "max_tokens": 30000, "ignore_eos": True}
MIB = 1 << 20


def jobs_of(server):
    return api.jobs_grpc.JobsStub(server.channel)


def submit(server, lines, piece=MIB, is_whole=True, **first):
    data = "".join(json.dumps(line) + "\n" for line in lines).encode()
    messages = [api.jobs.SubmitJobRequest(**first)]
    messages += [
        api.jobs.SubmitJobRequest(data=data[at : at + piece]) for at in range(0, len(data), piece)
    ]
    messages[-1].is_last = is_whole
    return jobs_of(server).SubmitJob(iter(messages), timeout=PATIENCE)


def get(server, job):
    return jobs_of(server).GetJob(api.jobs.JobRequest(id=job.id), timeout=PATIENCE)


def watch(server, job):
    return list(jobs_of(server).WatchJob(api.jobs.JobRequest(id=job.id), timeout=PATIENCE))


def results(server, job, **fields):
    pages = jobs_of(server).ReadResults(api.jobs.ReadResultsRequest(id=job.id, **fields))
    return [result for page in pages for result in page.results]


def output(server, job):
    watch(server, job)
    return generated("".join(result.json + "\n" for result in results(server, job)))


def test_a_job_from_submission_to_deletion(server):
    job = submit(server, mixed_lines(30), piece=7, settings={"name": "in"})
    assert (job.requests, job.settings.format) == (30, job.settings.FORMAT_JSONL)
    *earlier, last = watch(server, job)
    assert all(state.state == job.STATE_RUNNING for state in earlier)
    assert (last.state, last.succeeded, last.failed) == (job.STATE_COMPLETED, 30, 0)
    rows = results(server, job)
    assert [row.position for row in rows] == list(range(30))
    assert results(server, job, start=28) == rows[28:]
    usages = [json.loads(row.json)["response"]["body"]["usage"] for row in rows]
    assert last.completion_tokens == sum(usage["completion_tokens"] for usage in usages)

    jobs_of(server).DeleteJob(api.jobs.JobRequest(id=job.id))
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        results(server, job)
    assert rest.fetch(server, f"/v1/files/{job.input_file}")[0] == 404


def test_a_refused_submission_leaves_nothing(server):
    submit(server, mixed_lines(1), id="mine")
    before = rest.fetch(server, "/v1/files?purpose=batch")[1]
    for arguments, message in [
        ({"is_whole": False}, "without a message that is_last"),
        ({"id": "mine"}, "ALREADY_EXISTS"),
        ({"id": "../x"}, "letters, digits"),
        ({"settings": {"metadata": "[]"}}, "metadata must be a JSON object"),
        ({"settings": {"endpoint": "/v1/completions"}}, "line 1: it is for /v1/chat"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            submit(server, mixed_lines(3), **arguments)
    assert rest.fetch(server, "/v1/files?purpose=batch")[1] == before


def test_the_commands(processes, tiny, tmp_path):
    server = processes.serve(tiny, "--state-dir", tmp_path / "state")

    def job(command, *arguments):
        return output_of("job", command, "--server", server.address, *arguments)

    assert job("list") == ""
    source = write_lines(tmp_path / "in\x1b[2J.jsonl", [{"prompt": "a"}, ENDLESS, {"prompt": "b"}])
    name = job("submit", source).strip()
    wait_until(lambda: json.loads(job("status", name, "--json"))["succeeded"] == 2)
    assert job("status", name).startswith("running: 2 of 3 requests")
    assert name in job("list", "--running")
    assert "\x1b" not in job("list")
    assert [name for name, _ in generated(job("results", name))] == ["request-1", "request-3"]
    assert len(results(server, api.jobs.Job(id=name), until_gap=True)) == 1

    assert job("cancel", name).startswith("cancelled: 2 of 3")
    server.await_idle()
    job("results", name, "-o", tmp_path / "out")
    assert len(generated((tmp_path / "out").read_text())) == 2
    for command, shown in [("status", "cancelled"), ("results", "request-3")]:
        waited = run("job", command, "--server", server.address, "--wait", name)
        assert (waited.returncode, shown in waited.stdout) == (1, True)
    assert job("list", "--running") == ""
    assert [listed["id"] for listed in json.loads(job("list", "--json"))["jobs"]] == [name]
    job("delete", name)
    assert f'there is no job "{name}"' in refusal_of(
        "job", "status", "--server", server.address, name
    )


def test_jobs_need_a_store_and_a_key(processes, tiny, tmp_path, monkeypatch):
    server = processes.serve(tiny)
    assert "--state-dir" in refusal_of("job", "list", "--server", server.address)
    assert "--state-dir" in rest.fetch(server, "/v1/batches")[1]["error"]["message"]
    monkeypatch.setenv("WEFT_API_KEY", "secret")
    server = processes.serve(tiny, "--state-dir", tmp_path / "state")
    for method in api.jobs.DESCRIPTOR.services_by_name["Jobs"].methods:
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            list(server.channel.unary_stream(f"/weft.v1.Jobs/{method.name}")(b""))
    assert rest.fetch(server, "/v1/files", b"upload")[0] == 401
    assert output_of("job", "list", "--server", server.address) == ""


@pytest.mark.parametrize("scarce", [("--max-sequences", 4), ("--kv-tokens", 32768)])
def test_interactive_requests_go_ahead(processes, tiny, tmp_path, scarce):
    flags = ("--state-dir", tmp_path / "state", "--max-queue", 1, "--ctx", 32768)
    server = processes.serve(tiny, *flags, *scarce)
    request = api.request(random_tokens(2000, seed=1), 20)
    alone = server.generate(request)
    # The job has all the slots or all the pages, and more than fills the queue.
    job = submit(server, [ENDLESS | {"prompt": random_tokens(500, seed=i)} for i in range(100)])
    wait_until(lambda: (load := server.status().load).queued_requests > 2 and load.steps > 100)
    assert server.generate(request) == alone
    assert server.status().load.preemptions > 0
    assert get(server, job).succeeded == 0


def test_a_job_waits_for_its_own_model_and_for_workers(processes, server, tiny, tmp_path):
    expected = output(server, submit(server, mixed_lines(200)))
    flags = ("--state-dir", tmp_path / "state", "--ctx", 2048, "--max-sequences", 4, "--grace", 0)
    first = processes.expect(tiny, 1, *flags)
    job = submit(first, mixed_lines(200))
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait(PATIENCE) == 0

    other = processes.serve(TinyModel(seed=2).write(tmp_path / "other.gguf"), *flags)
    assert "it was begun with the model" in get(other, job).obstacle
    assert watch(other, submit(other, mixed_lines(2)))[-1].succeeded == 2
    assert get(other, job).succeeded == 0
    other.process.kill()

    last = processes.expect(tiny, 1, *flags)
    worker = processes.join(last.address, "a")
    wait_until(lambda: get(last, job).succeeded)
    worker.kill()
    wait_until(lambda: "worker a at" in get(last, job).obstacle)
    processes.join(last.address, "b")
    assert output(last, job) == expected


def test_a_server_outlasts_a_full_disk(processes, server, tiny, tmp_path):
    expected = output(server, submit(server, mixed_lines(600)))
    with small_disk(tmp_path / "disk", "3500k"):
        own = processes.serve(tiny, "--state-dir", tmp_path / "disk", "--ctx", 2048)
        with pytest.raises(grpc.RpcError, match="(?s)RESOURCE_EXHAUSTED.*the disk is full"):
            submit(own, [{"prompt": "a" * MIB}] * 4)
        wait_until(lambda: (tmp_path / "disk" / "jobs.sqlite").stat().st_size < MIB / 8)
        bulky = submit(own, [{"prompt": "a", "user": "b" * 2_100_000}])
        job = submit(own, mixed_lines(600))
        wait_until(lambda: get(own, job).store_failed)
        assert "the disk is full" in get(own, job).obstacle
        assert len(results(own, job)) == get(own, job).succeeded
        assert len(api.ids_of(own.generate(api.request("a", 3)))) == 3
        jobs_of(own).DeleteJob(api.jobs.JobRequest(id=bulky.id))
        assert output(own, job) == expected


@pytest.mark.unsanitized
def test_a_million_lines_take_little_memory(processes, tiny, tmp_path):
    server = processes.serve(tiny, "--state-dir", tmp_path / "state", "--ctx", 256)
    idle = memory_of(server.process.pid, "VmHWM")
    line = '{"custom_id": "request-%d", "prompt": "a", "max_tokens": 1, "user": "%s"}\n'
    with (tmp_path / "in").open("w") as file:
        file.writelines(line % (i, "u" * 150) for i in range(1_000_000))
    with rest.client_of(server) as client, (tmp_path / "in").open("rb") as file:
        uploaded = client.files.create(file=file, purpose="batch")
        batch = client.batches.create(
            input_file_id=uploaded.id, endpoint="/v1/completions", completion_window="24h"
        )
        assert batch.request_counts.total == 1_000_000
        wait_until(lambda: client.batches.retrieve(batch.id).request_counts.completed > 500)
        with client.files.with_streaming_response.content(uploaded.id) as response:
            assert sum(map(len, response.iter_bytes())) == uploaded.bytes > 200 * MIB
    assert memory_of(server.process.pid, "VmHWM") < idle + 100 * MIB
