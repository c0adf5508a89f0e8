"""The command line, as scripts use it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.support import api
from tests.support.processes import PATIENCE, wait_until
from tests.support.program import SOURCE, WEFT, output_of, refusal_of
from tests.support.proxy import free_address
from tests.support.tiny_model import TOKENS, byte_tokens

GREEDY = ("--temperature", 0, "-n", 16, "--ignore-eos")


def test_run_is_the_same_request_here_or_on_a_server(server, tiny):
    expected = server.generate(api.request(api.chat("[a, b] $(x) {}"), 16)).choices[0].text + "\n"

    def reply(*flags, **options):
        # Not in text mode, which would change the carriage returns that random weights emit.
        command = [WEFT, "run", *map(str, (*GREEDY, *flags))]
        return subprocess.run(command, check=True, capture_output=True, **options).stdout.decode()

    assert reply("-m", tiny, "--local-workers", 3, "[a, b] $(x) {}") == expected
    assert reply("--server", server.address, "-", input=b"[a, b] $(x) {}") == expected


def test_ctrl_c_stops_a_reply_but_not_the_chat(processes, tiny):
    server = processes.serve(tiny)
    keyboard, terminal = os.openpty()
    command = [WEFT, "chat", "--server", server.address, "--ignore-eos"]
    chat = subprocess.Popen(command, stdin=terminal, stdout=subprocess.DEVNULL)
    try:
        for _ in range(2):
            os.write(keyboard, b"hello\n")
            wait_until(lambda: server.status().load.running_requests == 1)
            chat.send_signal(signal.SIGINT)
            server.await_idle()
        os.write(keyboard, b"\x04")
        assert chat.wait(PATIENCE) == 0
        assert server.status().load.computed_tokens < 32768
    finally:
        chat.kill()


def test_status(server):
    status = json.loads(output_of("status", "--server", server.address, "--json"))
    assert status["state"] == "STATE_SERVING"
    assert sorted(worker["layers"] for worker in status["workers"]) == [3, 4]
    assert [worker["experts"] for worker in status["workers"]] == [0, 0]
    table = output_of("status", "--server", server.address)
    assert re.search(r"local-0 +cpu +0-[23] .* grpc\n", table)


def test_plan(tiny):
    table = output_of("plan", "-m", tiny, "--devices", "2xcuda:24GiB/cuda:80GiB,cpu:64GiB")
    assert re.findall(r"(host\d)/\d +(\w+)", table) == [
        ("host0", "cuda"),
        ("host0", "cuda"),
        ("host1", "cuda"),
        ("host1", "cpu"),
    ]


def test_inspect(tiny):
    listing = output_of("inspect", tiny)
    assert re.search(r"llama\.block_count +7\n", listing)
    assert re.search(r"blk\.6\.ffn_down\.weight +Q[48]_0 +128 x 96", listing)
    assert re.search(r"supported +yes", listing)


def test_inspect_tries_the_tokenizer(tiny, tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(re.sub(rb"(?s)(ggml\.model.{12})llama", rb"\1novel", tiny.read_bytes()))
    assert re.search(r"supported +no: .*novel", output_of("inspect", path))


def test_tokenize(tiny):
    ids = [TOKENS.index("▁the"), *byte_tokens(b"\n")]
    assert json.loads(output_of("tokenize", "-m", tiny, stdin="the\n")) == [1, *ids]
    assert json.loads(output_of("tokenize", "-m", tiny, "--no-bos", stdin="the\n")) == ids


def test_bench_computes_the_tokens_that_it_counts(server):
    before = server.status().load.computed_tokens
    flags = ("-p", 100, "-n", 10, "--clients", "1,4", "-r", 2, "--json")
    rows = json.loads(output_of("bench", "--server", server.address, *flags))
    assert [row["test"] for row in rows] == ["pp100", "tg10", "tg10x4"]
    assert all(set(row) == {"test", "tokens_per_second", "stddev"} for row in rows)
    assert server.status().load.computed_tokens - before == (1 + 2) * (100 + 10 + 40)


def test_bench_makes_its_own_model_and_leaves_no_file(tmp_path):
    flags = ("--shape", "tiny", "--type", "Q4_K_M", "-p", 16, "-n", 0, "-r", 1)
    table = output_of("bench", *flags, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert re.fullmatch(r"test +tokens/s\npp16 +[\d.]+ ± 0.00\n", table)
    assert list(tmp_path.iterdir()) == []


def test_perplexity_scores_the_second_half_of_each_window(server, tiny, tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("the quick brown fox jumps over the lazy dog. " * 4)
    ids = json.loads(output_of("tokenize", "-m", tiny, stdin=path.read_text()))
    logprobs = []
    for first in (0, 64):
        request = api.request([1, *ids[first + 1 : first + 64]], 0, score_prompt_from=0)
        logprobs += [token.logprob for token in server.generate(request).prompt_tokens[-31:]]
    found = json.loads(output_of("perplexity", "-m", tiny, "-f", path, "--ctx", 64, "--json"))
    expected = pytest.approx(np.exp(-np.mean(logprobs)))
    assert found == {"perplexity": expected, "chunks": 2, "tokens": 62}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run hello", "either -m MODEL or --server"),
        ("run -m /no/such.gguf hello", "/no/such.gguf"),
        ("run -m MODEL --top-p 7 hello", "top_p is 7"),
        ("run -m MODEL --threads two hello", '"two" is not a whole number'),
        ("run -m MODEL --raw --system x hello", "--raw has no use for --system"),
        ("run -m MODEL \udcff", "UTF-8"),
        ("run -m MODEL --local-workers 8 hello", "8 workers cannot share 7 layers"),
        ("run -m MODEL --ctx 512 --kv-tokens 128 hello", "does not fit a pool of 128"),
        ("run -m MODEL --kv-type q5_0 hello", '"q5_0" is not f16, q8_0 or q4_0'),
        ("run -m MODEL --split experts hello", "no experts to split"),
        ("run -m MODEL --plan MODEL hello", "is not a plan"),
        ("run -m MODEL --chat-template tokenizer_config.json hello", "is JSON"),
        ("run -m MODEL --chat-template /dev/null hello", "/dev/null is empty"),
        ("run -m MODEL --draft-device cuda:0 hello", "--draft-device needs --draft"),
        ("run -m MODEL --rope-scaling none --rope-scale 2 hello", "no use for --rope-scale"),
        ("run -m https://example.invalid/owner/repo hello", "write hf:OWNER/REPO"),
        ("bench", "--shape"),
        ("serve", "give a model with -m"),
        ("worker --join nowhere", '"nowhere" is not an address'),
        ("worker --join 127.0.0.1:1 --device cuda:0", 'device "cuda:0"'),
        ("plan -m MODEL --devices cpu:1MiB", "short"),
        ("plan -m MODEL --devices gpu", '"gpu" is not a device'),
        ("plan -m MODEL --devices cpu:lots", '"lots" is not a size'),
        ("perplexity -m MODEL -f /dev/null", "fewer than a window of 512"),
        ("perplexity -m MODEL -f MODEL", "UTF-8"),
        ("bench -m MODEL --ctx 64 -p 0 -n 100", "tg100 needs a context of 101"),
        ("run --server 127.0.0.1:1 --no-mul-mat-q hello", "--no-mul-mat-q cannot change a server"),
        ("run -m MODEL --yarn-orig-ctx 64 hello", "needs YaRN"),
    ],
)
def test_mistakes_are_named(tiny, command, message):
    assert message in refusal_of(*(tiny if word == "MODEL" else word for word in command.split()))


@pytest.mark.parametrize("flag", ["--api-key-file", "--certs", "--state-dir"])
def test_an_empty_path_does_not_pass_for_an_absent_flag(tiny, flag):
    assert f"{flag}: the path is empty" in refusal_of("serve", "-m", tiny, flag, "")


def test_a_full_standard_error_changes_no_outcome(tiny):
    with open("/dev/full", "w") as full:
        for model, status in [(tiny, 0), ("absent.gguf", 1)]:
            command = [WEFT, "run", "-m", model, "-n", "2", "hello"]
            assert subprocess.call(command, stderr=full, timeout=PATIENCE) == status


def test_an_absent_server_is_named():
    address = free_address()
    assert f"server {address}" in refusal_of("status", "--server", address)


def readme_example(language, containing, server):
    blocks = re.findall(rf"```{language}\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block.replace("127.0.0.1:7070", server.address)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_the_readmes_grpcurl_call(server):
    command = shlex.split(readme_example("sh", "grpcurl", server).replace("\\\n", ""))
    # The reply is sampled, and its first token may be the end.
    command = [word.replace('"max_tokens"', '"ignore_eos": true, "max_tokens"') for word in command]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert printed.count('"choices"') > 1
    assert printed.count('"finishReason"') + printed.count('"finish_reason"') == 1
