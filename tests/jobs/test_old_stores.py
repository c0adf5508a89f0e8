"""What each released version of the job store held is all still there."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.jobs.record_store import everything_on, job_run
from tests.support.batches import rows_of
from tests.support.program import output_of

STORES = Path(__file__).parent / "stores"


@pytest.fixture(params=sorted(path.name for path in STORES.iterdir()))
def stored(request, tmp_path):
    return shutil.copytree(STORES / request.param, tmp_path / "stored")


def narrowed(now, then):
    """`now`, without the fields that have been added since."""
    if isinstance(then, dict):
        return {key: narrowed(now[key], value) for key, value in then.items()}
    if isinstance(then, list):
        return [narrowed(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_a_server_still_has_its_batches_and_files(processes, stored):
    server = processes.serve(stored / "model.gguf", "--state-dir", stored / "server", workers=1)
    then = json.loads((stored / "server.json").read_text())
    assert narrowed(everything_on(server), then) == then


def test_an_unfinished_run_keeps_its_results_and_goes_on(stored):
    then = (stored / "out").read_text()
    (stored / "out").unlink()
    output_of(*job_run(stored))
    now = (stored / "out").read_text()
    assert now.startswith(then)
    (last,) = rows_of(now.removeprefix(then))
    assert last["response"]["body"]["usage"]["completion_tokens"] == 3000

    with contextlib.closing(sqlite3.connect(stored / "out.state" / "jobs.sqlite")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
    assert (STORES / str(version)).is_dir(), "this version of the store has not been recorded"
