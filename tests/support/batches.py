"""Jobs' input and output files."""

import contextlib
import json
import subprocess

import pytest


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))
    return path


def mixed_lines(count, tokens=12):
    """Of every kind. None has a seed, and the default temperature samples."""
    for i in range(count):
        fields = {"max_tokens": tokens + i % 7, "ignore_eos": True}
        chat = {"messages": [{"role": "user", "content": f"the {i} 织"}], **fields}
        yield [
            {"custom_id": f"c{i}", "method": "POST", "url": "/v1/chat/completions", "body": chat},
            {"custom_id": f"c{i}", "prompt": f"a {i % 5}", "logprobs": 1, **fields},
            {"id": i, **chat, "n": 2},
            {"prompt": ["a", f"b {i}"], **fields},
            {"prompt": f"c {i}", "beam_width": 3, **fields},
        ][i % 5]


def count_rows(output):
    return output.read_bytes().count(b"\n") if output.exists() else 0


def rows_of(text):
    assert text.endswith("\n") or not text
    return [json.loads(line) for line in text.split("\n")[:-1]]


def generated(text):
    """What an output must have in common with that of any other run."""
    return [
        (row["custom_id"], row["error"] or row["response"]["body"]["choices"])
        for row in rows_of(text)
    ]


@contextlib.contextmanager
def small_disk(folder, size):
    """Yields a function that resizes it."""
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]).returncode:
        pytest.skip("mounting a small file system takes root")
    try:
        yield lambda to: subprocess.run(["mount", "-o", f"remount,size={to}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
