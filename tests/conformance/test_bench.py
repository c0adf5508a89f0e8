"""`weft bench` on a text."""

import json

from tests.support.program import output_of, refusal_of
from tests.support.tiny_model import TinyModel


def test_bench_takes_its_tokens_from_a_text(processes, tmp_path):
    """Only a few tokens have finite embeddings, so any random one fails its request."""
    path = tmp_path / "text.txt"
    path.write_text("abc" * 50)
    model = TinyModel(experts=7)
    ids = json.loads(output_of("tokenize", "-m", model.write(tmp_path / "m"), stdin="abc" * 50))
    embedding = model.get("token_embd.weight")
    embedding[[row not in ids for row in range(len(embedding))]] = float("nan")
    model.set("token_embd.weight", embedding)
    bench = ("bench", "--server", processes.serve(model.write(tmp_path / "m")).address, "-r", 1)

    rows = json.loads(output_of(*bench, "-p", 40, "-n", 10, "--clients", 3, "-f", path, "--json"))
    assert [row["test"] for row in rows] == ["pp40", "tg10x3"]
    assert "finite" in refusal_of(*bench, "-p", 40, "-n", 0)
    refusal = refusal_of(*bench, "-p", 100, "-n", 0, "-f", path)
    assert f"has {len(ids)} tokens, and these tests need 202" in refusal


def test_depth_and_repeat(server):
    before = server.status().load
    flags = ("--server", server.address, "-p", 0, "-n", 100, "-r", 1, "--json", "-d", 128)
    assert json.loads(output_of("bench", *flags, "--repeat"))[0]["test"] == "tg100@128"
    after = server.status().load
    assert after.cached_tokens - before.cached_tokens == 2 * 128  # The warm-up's too.
    assert after.accepted_tokens - before.accepted_tokens > 100
    assert "multiple of 64" in refusal_of("bench", "--server", server.address, "-d", 100)
    assert "needs --depth" in refusal_of("bench", "--server", server.address, "--repeat")
