"""Records a job store for test_old_stores.py: python -m tests.jobs.record_store FOLDER."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support import rest
from tests.support.batches import count_rows, mixed_lines, write_lines
from tests.support.processes import Processes, wait_until
from tests.support.tiny_model import TinyModel

CHAT = "/v1/chat/completions"


def job_run(folder):
    # These two are among the settings that a resumed job must match.
    flags = ("--kv-type", "q8_0", "--temperature", 0.7)
    return ("job", "run", "-m", folder / "model.gguf", folder / "in", "-o", folder / "out", *flags)


def everything_on(server):
    """Its batches, its files, and their contents."""

    def get(path):
        status, body = rest.fetch(server, f"/v1/{path}")
        assert status == 200, body
        return body

    files = get("files")["data"]
    return {
        "batches": get("batches")["data"],
        "files": files,
        "contents": [get(f"files/{file['id']}/content") for file in files],
    }


def record_batches(processes, folder):
    """One with a result and an error, and one whose file was refused."""
    server = processes.serve(folder / "model.gguf", "--state-dir", folder / "server", workers=1)
    body = {"model": "m", "messages": rest.user("the 织"), "max_tokens": 4}
    lines = [
        {"custom_id": name, "method": "POST", "url": CHAT, "body": body | {"temperature": heat}}
        for name, heat in [("good", 1), ("bad", -1)]
    ]
    with rest.client_of(server) as client:
        for text in ["".join(json.dumps(line) + "\n" for line in lines), "{\n"]:
            file = client.files.create(file=("织.jsonl", text.encode()), purpose="batch")
            client.batches.create(
                input_file_id=file.id, endpoint=CHAT, completion_window="24h", metadata={"a": "织"}
            )
        wait_until(lambda: all(batch.status != "in_progress" for batch in client.batches.list()))
    (folder / "server.json").write_text(json.dumps(everything_on(server), indent=1) + "\n")
    server.process.terminate()
    server.process.wait()


def record_unfinished_run(processes, folder):
    long = {"custom_id": "long", "prompt": "a", "max_tokens": 3000, "ignore_eos": True}
    write_lines(folder / "in", [*mixed_lines(5, tokens=2), long])
    process = processes.start(*job_run(folder))
    wait_until(lambda: count_rows(folder / "out") == 5)
    process.terminate()
    process.failure(75)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch)) as started:
        made = Path(scratch) / "store"
        made.mkdir()
        shape = {"layers": 1, "width": 32, "inner": 32, "heads": 1, "kv_heads": 1, "head_size": 32}
        TinyModel(**shape, tied=True, types=["Q4_0"]).write(made / "model.gguf")
        record_batches(started, made)
        record_unfinished_run(started, made)
        shutil.copytree(made, sys.argv[1])
