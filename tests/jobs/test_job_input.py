"""A job's file is read as people save it, and its problems are named by line."""

import json
import re

import pytest

from tests.support import rest
from tests.support.batches import generated, mixed_lines, rows_of
from tests.support.program import output_of, refusal_of, run
from tests.support.tiny_model import TinyModel

JSONL = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in mixed_lines(6))
TEXT = 'the "river"\n  织 \\n <s>\nthe "river"\n'
SAVED = {
    "a byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "no last newline": lambda text: text[:-1],
    "joined files": lambda text: "\ufeff" + text.replace("\n", "\r\n\ufeff"),
}


@pytest.fixture
def results(server, tmp_path):
    def of(text, *flags):
        (tmp_path / "in").write_bytes(text.encode())
        at = ("--server", server.address)
        job = output_of("job", "submit", *at, tmp_path / "in", *flags).strip()
        return output_of("job", "results", *at, "--wait", job)

    return of


@pytest.mark.parametrize("text", [JSONL, TEXT], ids=["jsonl", "text"])
def test_a_file_gives_the_same_however_it_was_saved(results, text):
    clean = generated(results(text, "-n", 8))
    assert len(clean) == text.count("\n")
    for how, save in SAVED.items():
        assert generated(results(save(text), "-n", 8)) == clean, how


def test_results_are_those_of_the_http_api(server, results):
    chat = {"messages": rest.user("the"), "seed": 3, "max_tokens": 9, "logprobs": True}
    completion = {"prompt": "the", "seed": 4, "n": 2}
    lines = [
        {"custom_id": "a\n\"'", "url": "/v1/chat/completions", "body": chat | {"model": "gpt"}},
        completion | {"id": 7, "stream": True},
        completion | {"id": 7, "custom_id": "both"},
    ]
    first, second, third = rows_of(results("\n".join(map(json.dumps, lines))))
    assert (first["custom_id"], second["custom_id"]) == ("a\n\"'", 7)
    assert (third["custom_id"], third["error"]) == ("both", None)
    for row, path, body in [(first, "chat/completions", chat), (second, "completions", completion)]:
        answer = rest.fetch(server, f"/v1/{path}", body)[1]
        assert row["error"] is None
        assert row["response"]["body"].keys() == answer.keys()
        assert row["response"]["body"]["choices"] == answer["choices"]


def test_a_line_without_a_seed_gets_one_from_its_id(results):
    def by_id(names, *flags):
        lines = (json.dumps({"custom_id": name, "prompt": "a"}) for name in names)
        return dict(generated(results("\n".join(lines), "--ignore-eos", *flags)))

    first = by_id("xy")
    assert first["x"] != first["y"]
    assert by_id("zyx").items() >= first.items()
    seeded = by_id("xy", "--seed", 5)
    assert first["x"] != seeded["x"] != seeded["y"]


def test_flags_stand_in_for_what_a_line_lacks(results):
    system = {"role": "system", "content": "Be brief"}
    fields = {"max_tokens": 5, "temperature": 0, "ignore_eos": True}
    flags = ("-n", 5, "--temperature", 0, "--ignore-eos")
    chat = generated(results(json.dumps({"messages": [system, *rest.user("{a")], **fields})))
    assert generated(results("{a", "--format", "text", "--system", "Be brief", *flags)) == chat
    completion = json.dumps({"prompt": "a", **fields})
    assert generated(results("a", "--raw", *flags)) == generated(results(completion))
    overridden = ("--defaults", '{"max_completion_tokens": 9}', "--temperature", 2)
    assert generated(results(completion, *overridden)) == generated(results(completion))


GOOD = b'{"prompt": "a"}\n'


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (GOOD + b"\n" + b'{"prompt": "a"\n', "line 3: invalid JSON"),
        (GOOD + b'["a"]\n', "line 2: it must be a JSON object"),
        (GOOD + b'{"text": "a"}\n', 'line 2: it has none of "prompt"'),
        (b'{"id": 1, "prompt": "a"}\r\n\r\n' * 2, "line 3: its id is that of line 1 too"),
        (b'{"custom_id": [], "prompt": "a"}', "line 1: its id must be a string"),
        (b'{"url": "/v1/embeddings", "body": {}}', 'line 1: url is "/v1/embeddings", but must'),
        (b'{"url": "/v1/completions"}', "line 1: body is required"),
        (b'{"method": "GET", "body": {}}', "line 1: method must be POST"),
        (b'{\n  "prompt": "a"\n}\n', "(?s)line 1: .*a whole object on each line"),
        (b'[\n  {"prompt": "a"}\n]\n', "(?s)line 1: .*a whole object on each line"),
        (b'[ {"prompt": "a"}]', "(?s)line 1: .*a whole object on each line"),
        (b"plain\ncaf\xe9\n", "line 2: .*not valid UTF-8.*save the file as UTF-8"),
        (GOOD.decode().encode("utf-16"), "line 1: .*not valid UTF-8"),
        (GOOD.decode().encode("utf-16-le"), "line 1: .*not UTF-8"),
        (b"\xef\xbb\xbf\n \n", "it has no requests"),
        (b"{\n" * 500, "(?s)line 10: .*and at least 90 more"),
        (GOOD + b"a" * (33 << 20), "line 2: it is over 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_problem_is_named_before_anything_runs(server, tmp_path, contents, message):
    (tmp_path / "in").write_bytes(contents)
    # The file is checked before the model is even looked for.
    local = refusal_of("job", "run", "-m", "absent", tmp_path / "in", "-o", tmp_path / "out")
    assert re.search(message, local)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    # What comes from a pipe, only the server can check.
    piped = {"stdin": contents.decode("latin-1"), "encoding": "latin-1"}
    assert re.search(message, refusal_of("job", "submit", "--server", server.address, "-", **piped))


def test_what_is_likely_a_mistake_is_said_at_once(server, tmp_path):
    (tmp_path / "in").write_text('{"prompt": "a"}\n{"prompt": "a", "top_p": 7}\n')
    arguments = ("job", "submit", "--server", server.address, tmp_path / "in")
    assert re.search("(?s)line 2 will get an error: top_p.*after 16 tokens", run(*arguments).stderr)
    assert "16 tokens" not in run(*arguments, "-n", 4).stderr
    assert "defaults: topk is not supported" in refusal_of(*arguments, "--defaults", '{"topk": 1}')
    table = (tmp_path / "in").rename(tmp_path / "in.csv")
    assert "named like a table" in refusal_of(*arguments[:-1], table)


def test_text_for_a_model_without_a_template_needs_raw(tmp_path):
    model = TinyModel(template=None).write(tmp_path / "base.gguf")
    (tmp_path / "in").write_text("a\n")
    arguments = ("job", "run", "-m", model, tmp_path / "in", "-o", tmp_path / "out")
    assert "give --raw" in refusal_of(*arguments)
    output_of(*arguments, "--raw")
