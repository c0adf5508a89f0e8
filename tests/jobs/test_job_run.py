"""`weft job run` finishes a file, whatever interrupts it."""

import os
import random
import re
import signal
import sqlite3
import time
from pathlib import Path

import pytest

from tests.support import rest
from tests.support.batches import (
    count_rows,
    generated,
    mixed_lines,
    rows_of,
    small_disk,
    write_lines,
)
from tests.support.processes import PATIENCE, wait_until
from tests.support.program import output_of, refusal_of, run
from tests.support.tiny_model import TinyModel


def command(model, source, output, *flags):
    return ("job", "run", "-m", model, source, "-o", output, "--ctx", 256, *flags)


def children_of(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


@pytest.fixture(scope="module")
def thousand(tiny, tmp_path_factory):
    """An input, and what an undisturbed run makes of it."""
    folder = tmp_path_factory.mktemp("thousand")
    source = write_lines(folder / "in.jsonl", mixed_lines(1000, tokens=24))
    output_of(*command(tiny, source, folder / "out"))
    expected = generated((folder / "out").read_text())
    assert len({name for name, _ in expected}) == 1000
    assert all(isinstance(choices, list) for _, choices in expected)
    return source, expected


def test_twenty_killed_coordinators_and_five_killed_workers_change_nothing(
    processes, tiny, tmp_path, thousand
):
    source, expected = thousand
    output, choose = tmp_path / "out", random.Random(1)
    arguments = command(tiny, source, output, "--local-workers", 2, "--max-sequences", 8)
    reached = 0
    for kill in range(20):
        # Each run writes the output afresh, so it may have been killed with fewer rows than that.
        reached = max(reached, count_rows(output))
        process = processes.start(*arguments)
        if kill % 4 == 0:
            time.sleep(choose.uniform(0, 0.2))  # While it checks, stores or loads.
        else:
            wait_until(lambda p=process: "is serving" in p.log())
            goal = reached + choose.randrange(1, 12)
            if kill % 4 == 1:
                os.kill(int(choose.choice(children_of(process))), signal.SIGKILL)
                wait_until(lambda p=process: "epoch 2 is serving" in p.log())
            wait_until(lambda goal=goal: count_rows(output) >= goal)
            time.sleep(choose.uniform(0, 0.02))
        process.kill()
        assert process.wait() == -signal.SIGKILL, "it had already finished"
    assert 15 <= count_rows(output) < 1000
    output_of(*arguments)
    assert generated(output.read_text()) == expected


def test_finished_work_is_kept_and_half_a_line_is_not(processes, tiny, tmp_path, thousand):
    source, expected = thousand
    output = tmp_path / "out"
    process = processes.start(*command(tiny, source, output))
    wait_until(lambda: count_rows(output) >= 50)
    process.kill()
    process.wait()
    before = output.read_text().split("\n")[:50]
    with output.open("a") as file:
        file.write('{"id": "batch_req_')
    output_of(*command(tiny, source, output, "--local-workers", 3))
    assert generated(output.read_text()) == expected
    # A reply that was computed again would have another id.
    assert output.read_text().split("\n")[:50] == before

    whole = output.read_text()
    for lose in (output.unlink, lambda: output.write_bytes(bytes(len(whole)))):
        lose()
        output_of(*command(tiny, source, output, "--local-workers", 0))
        assert output.read_text() == whole


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_says_how_to_go_on(processes, tiny, tmp_path, thousand, stop):
    source, expected = thousand
    process = processes.start(*command(tiny, source, tmp_path / "out"))
    wait_until(lambda: count_rows(tmp_path / "out"))
    process.send_signal(stop)
    assert re.search(
        r"\d+ of 1000 results are stored: run the same", process.failure(os.EX_TEMPFAIL)
    )
    partial = generated((tmp_path / "out").read_text())
    assert partial == expected[: len(partial)]


def test_a_lone_worker_is_started_again(processes, tiny, tmp_path, thousand):
    source, expected = thousand
    process = processes.start(*command(tiny, source, tmp_path / "out", "--grace", 0))
    wait_until(lambda: count_rows(tmp_path / "out"))
    os.kill(int(children_of(process)[0]), signal.SIGKILL)
    assert process.wait(PATIENCE) == 0
    assert generated((tmp_path / "out").read_text()) == expected


def test_one_prompt_that_is_too_long_fails_alone(tiny, tmp_path):
    lines = [{"custom_id": f"p{i}", "prompt": "a", "max_tokens": 2} for i in range(1, 101)]
    lines[36]["prompt"] = "a b " * 500
    result = run(*command(tiny, write_lines(tmp_path / "in", lines), tmp_path / "out"))
    assert result.returncode == 0
    assert "100 of 100 requests have results, 1 of them errors" in result.stderr
    rows = rows_of((tmp_path / "out").read_text())
    assert [row["custom_id"] for row in rows] == [line["custom_id"] for line in lines]
    assert [row["response"]["status_code"] for row in rows] == [200] * 36 + [400] + [200] * 63
    assert [row["error"]["code"] for row in rows if row["error"]] == ["context_length_exceeded"]


def test_it_fails_if_every_request_does(tiny, tmp_path):
    source = write_lines(tmp_path / "in", [{"prompt": "a", "temprature": 1}])
    refusal = refusal_of(*command(tiny, source, tmp_path / "out"))
    assert "line 1 will get an error: temprature is not supported" in refusal
    assert "every request would fail" in refusal
    write_lines(source, [{"prompt": "a b " * 500}])
    assert "every request failed" in refusal_of(*command(tiny, source, tmp_path / "out"))


def test_it_resumes_only_the_same_job(tiny, tmp_path):
    source, output = write_lines(tmp_path / "in", mixed_lines(5)), tmp_path / "out"
    output_of(*command(tiny, source, output))
    whole = output.read_text()
    other_model = TinyModel(seed=2).write(tmp_path / "other.gguf")
    other_source = write_lines(tmp_path / "other", mixed_lines(5, tokens=13))
    for arguments, message in [
        (command(tiny, other_source, output), "the input has changed"),
        (command(other_model, source, output), "it was begun with the model"),
        (command(tiny, source, output, "--kv-type", "q8_0"), "not under --kv-type q8_0"),
        (command(tiny, source, output, "-n", 3), 'from none to {"max_tokens":3}'),
        (command(tiny, source, output, "--system", "Be brief"), "--system has changed"),
        (command(tmp_path / "absent", source, output, "--restart"), "absent"),
    ]:
        assert message in refusal_of(*arguments)
        assert output.read_text() == whole
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n\r\n"))
    output_of(*command(tiny, source, output))
    assert output.read_text() == whole
    output_of(*command(other_model, source, output, "--restart"))
    assert len(generated(output.read_text())) == 5
    assert generated(output.read_text()) != generated(whole)


def test_it_overwrites_no_file_of_the_user(tiny, tmp_path):
    source = write_lines(tmp_path / "in", mixed_lines(2))
    before = source.read_text()
    os.link(source, tmp_path / "link")
    (tmp_path / "notes").write_text("mine")
    for output, flags, message in [
        (source, ["--restart"], "the same file as the input"),
        (tmp_path / "link", [], "the same file as the input"),
        (tmp_path / "notes", [], "exists, and is not from a run"),
        (tmp_path / "no" / "out", [], "there is no folder"),
        (tmp_path, [], "must be a file"),
    ]:
        assert message in refusal_of(*command(tiny, source, output, *flags))
    assert not list(tmp_path.glob("*.state"))

    state = ("--state-dir", tmp_path)
    for _ in ("with no job in the state", "with a job that another output has"):
        assert "not from a run" in refusal_of(*command(tiny, source, tmp_path / "notes", *state))
        output_of(*command(tiny, source, tmp_path / "out", *state))
    output_of(*command(tiny, source, tmp_path / "edited"))
    (tmp_path / "edited").write_text("mine")
    assert "move it away" in refusal_of(*command(tiny, source, tmp_path / "edited"))
    assert (tmp_path / "edited").read_text() == "mine"
    model = TinyModel().write(tmp_path / "model")
    assert "is the model" in refusal_of(*command(model, source, model, "--restart"))
    assert (source.read_text(), (tmp_path / "notes").read_text()) == (before, "mine")


@pytest.mark.parametrize("pool", [256, 64])
def test_it_keeps_the_context_that_it_began_with(processes, tiny, tmp_path, pool):
    source = write_lines(tmp_path / "in", [{"prompt": "a", "max_tokens": 500}] * 60)
    arguments = ("job", "run", "-m", tiny, source, "-o", tmp_path / "out", "--ignore-eos")
    process = processes.start(*arguments, "--ctx", 200, "--max-sequences", 2)
    wait_until(lambda: count_rows(tmp_path / "out"))
    process.kill()
    result = run(*arguments, "--ctx", 64, "--kv-tokens", pool, "--exit-after", 1)
    assert result.returncode == (0 if pool == 256 else os.EX_TEMPFAIL)
    assert ("hold a context of only 64" in result.stderr) == (pool == 64)
    rows = rows_of((tmp_path / "out").read_text())
    assert {row["response"]["body"]["usage"]["total_tokens"] for row in rows} == {200}


def test_two_runs_never_share_a_store(processes, tiny, tmp_path, thousand):
    arguments = command(tiny, thousand[0], tmp_path / "out", "--expect-workers", 1)
    process = processes.start(*arguments)
    wait_until(lambda: "listening" in process.log())
    assert "in use by another process" in refusal_of(*arguments, "--restart")
    assert not list((tmp_path / "out.state").glob("*-shm"))


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("user_version = 99", "from a newer Weft"), ("application_id = 7", "not a store of Weft's")],
)
def test_a_foreign_store_is_left_alone(tiny, tmp_path, pragma, message):
    arguments = command(tiny, write_lines(tmp_path / "in", mixed_lines(2)), tmp_path / "out")
    output_of(*arguments)
    store = tmp_path / "out.state" / "jobs.sqlite"
    database = sqlite3.connect(store)
    database.execute(f"PRAGMA {pragma}")
    database.close()
    before = store.read_bytes()
    assert message in refusal_of(*arguments)
    assert store.read_bytes() == before


def test_a_full_disk_is_an_error_that_loses_nothing(tiny, tmp_path, thousand):
    source, expected = thousand
    output = tmp_path / "out"
    arguments = command(tiny, source, output, "--state-dir", tmp_path / "disk" / "state")
    with small_disk(tmp_path / "disk", "100k") as resize:
        assert "jobs.sqlite: the disk is full" in refusal_of(*arguments)
        resize("700k")
        refusal = refusal_of(*arguments)
        assert re.search(r"the disk is full\. [1-9]\d* of 1000 results are stored", refusal)
        before = output.read_text()
        assert before
        resize("20m")
        output_of(*arguments)
    assert output.read_text().startswith(before)
    assert generated(output.read_text()) == expected


def test_a_full_disk_under_the_output_loses_nothing(tiny, tmp_path):
    source, output = write_lines(tmp_path / "in", mixed_lines(100)), tmp_path / "disk" / "out"
    arguments = command(tiny, source, output, "--state-dir", tmp_path / "state")
    with small_disk(tmp_path / "disk", "16k") as resize:
        assert re.search("cannot write .*out: No space left", refusal_of(*arguments))
        resize("1m")
        output_of(*arguments)
        assert len(rows_of(output.read_text())) == 100


def test_on_a_server_it_finds_its_job_again(server, tmp_path, thousand):
    source, output = write_lines(tmp_path / "in", mixed_lines(20, tokens=24)), tmp_path / "out"
    (tmp_path / "in2").write_text("mine")
    arguments = ("job", "run", "--server", server.address, source, "-o", output)
    output_of(*arguments)
    whole = output.read_text()
    assert generated(whole) == thousand[1][:20]
    output_of(*arguments)
    assert output.read_text() == whole
    assert "is not from a run" in refusal_of(*arguments, "--seed", 1)
    assert "is not from a run" in refusal_of(*arguments[:-1], tmp_path / "in2")
    (file,) = rest.fetch(server, "/v1/files?purpose=batch_output")[1]["data"]
    rest.fetch(server, f"/v1/files/{file['id']}", method="DELETE")
    assert "have been deleted" in refusal_of(*arguments)
    (job,) = rest.fetch(server, "/v1/batches")[1]["data"]
    assert "only 0 of" in refusal_of("job", "results", *arguments[2:4], "--wait", job["id"])
    assert output.read_text() == whole


def test_a_server_with_other_settings_has_not_done_the_job(processes, tmp_path):
    source = write_lines(tmp_path / "in", mixed_lines(2))
    outputs = []
    for kind in ("f16", "q8_0"):
        flags = ("--state-dir", tmp_path / "state", "--kv-type", kind)
        server = processes.serve(TinyModel(head_size=32).write(tmp_path / "model"), *flags)
        output_of("job", "run", "--server", server.address, source, "-o", tmp_path / kind)
        outputs.append((tmp_path / kind).read_text())
        server.process.kill()
        server.process.wait()
    assert outputs[0] != outputs[1]


def test_it_does_not_wait_for_ever_for_a_worker_that_never_comes(tiny, tmp_path):
    source = write_lines(tmp_path / "in", mixed_lines(2))
    flags = ("--local-workers", 0, "--expect-workers", 1, "--exit-after", 1, "--step-timeout", 2)
    refusal = refusal_of(*command(tiny, source, tmp_path / "out", *flags))
    assert "not been served for 2 s: 0 of 1 workers have joined" in refusal
