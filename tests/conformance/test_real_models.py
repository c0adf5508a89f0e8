"""SmolLM2 and Granite, downloaded and converted by Weft, against `transformers` and llama.cpp."""

import functools
import json

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support import api, llama
from tests.support.program import conformance_path, output_of

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
MIXTURE = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = "text/wikitext-2-test.txt"

pytestmark = pytest.mark.unsanitized


def expected_of(name):
    return json.loads(conformance_path("conformance/real_models.json").read_text())["models"][name]


@functools.cache
def perplexity(model, *flags, windows=8):
    flags = ("-f", conformance_path(TEXT), "--chunks", windows, "--local-workers", 2, *flags)
    return json.loads(output_of("perplexity", "-m", model, "--json", *flags))["perplexity"]


def chat_request(case):
    chat = api.inference.Chat(messages=case["messages"])
    return api.request(chat, len(case["greedy_ids"]), logprobs=2, ignore_eos=False)


def test_answers_from_two_workers():
    flags = ("--local-workers", 2, "--temperature", 0, "--system", "You are a concise assistant.")
    answer = output_of("run", "-m", f"hf:{SMALL}", *flags, "What is the capital of France?")
    assert answer == "The capital of France is Paris.\n"


def test_granite_chats_with_its_experts_on_three_workers():
    flags = ("--local-workers", 3, "--split", "experts", "--temperature", 0)
    chat = output_of("chat", "-m", f"hf:{MIXTURE}", *flags, stdin="What is the capital of France?")
    assert chat.startswith("The capital of France is Paris.")


def test_granite_tokenizes_as_its_own_tokenizer_does():
    oracle = Tokenizer.from_file(hf_hub_download(MIXTURE, "tokenizer.json")).compile()
    text = (
        conformance_path(TEXT).read_text()[:100_000] + "<|end_of_role|>\t1234  é e\u0301 织🧵\n\n "
    )
    ids = output_of("tokenize", "-m", f"hf:{MIXTURE}", "--special", stdin=text)
    assert json.loads(ids) == list(oracle.encode(text).ids)


def test_chat_keeps_the_conversation_until_it_is_cleared(processes):
    server = processes.serve(f"hf:{SMALL}")

    def reply(*turns):
        return server.generate(api.request(api.chat(*turns), 16, ignore_eos=False)).choices[0].text

    first, second = "Name a river.", "How long is it?"
    replies = [reply(first), reply(first, reply(first), second), reply(second)]
    assert replies[1] != replies[2]
    flags = ("--server", server.address, "--temperature", 0, "-n", 16)
    printed = output_of("chat", *flags, stdin=f"{first}\n\n{second}\r\n/clear\n{second}")
    assert printed == "".join(f"{text}\n" for text in replies)


@pytest.mark.parametrize("name", [SMALL, LARGER, MIXTURE])
def test_f16_matches_transformers(processes, name):
    expected = expected_of(name)
    server = processes.serve(f"hf:{name}:F16")
    for case in expected["chats"]:
        request = chat_request(case)
        tokens = server.inference.Tokenize(api.inference.TokenizeRequest(chat=request.chat))
        assert list(tokens.ids) == case["prompt_ids"]
        response = server.generate(request)
        assert api.ids_of(response) == case["greedy_ids"]
        assert response.choices[0].text == case["greedy_text"]
        # Logits reach about 32, and the f16 cache is good to one part in 2^11.
        generated = response.choices[0].tokens
        assert [t.logprob for t in generated] == pytest.approx(case["logprobs"], abs=32 / 2**11)
    found = perplexity(f"hf:{name}:F16")
    print(f"{name} F16: perplexity {found}")
    assert found == pytest.approx(expected["perplexity_8_windows_of_512"], rel=0.001)


@pytest.mark.parametrize("name", [SMALL, MIXTURE])
def test_q8_0_keeps_the_clear_text(processes, name):
    server = processes.serve(f"hf:{name}")
    for case in expected_of(name)["chats"]:
        assert server.generate(chat_request(case)).choices[0].text.startswith(case["clear_text"])


def test_a_q8_0_cache_costs_under_a_fifth_of_a_percent():
    halves, quantized = (perplexity(f"hf:{SMALL}:F16", *f) for f in ((), ("--kv-type", "q8_0")))
    print(f"perplexity with an f16 cache {halves}, with q8_0 {quantized}")
    assert quantized != halves
    assert quantized == pytest.approx(halves, rel=0.002)


@pytest.fixture(scope="module", params=["Q8_0", "Q4_0", "Q4_1"])
def quantized(request, tmp_path_factory):
    conformance_path(TEXT)
    path = tmp_path_factory.mktemp("quantized") / f"{request.param}.gguf"
    output_of("quantize", f"hf:{SMALL}", path, request.param)
    yield path
    path.unlink()


def test_llama_cpp_agrees_on_what_quantize_writes(quantized):
    theirs = llama.perplexity(quantized, conformance_path(TEXT).read_text()[:30000], windows=8)
    print(f"{quantized.stem}: Weft {perplexity(quantized)}, llama.cpp {theirs}")
    assert perplexity(quantized) == pytest.approx(theirs, rel=0.005)


def test_mul_mat_q_agrees_with_the_float_path(quantized):
    floats = perplexity(quantized, "--no-mul-mat-q")
    print(f"{quantized.stem}: mul_mat_q {perplexity(quantized)}, floats {floats}")
    assert perplexity(quantized) == pytest.approx(floats, rel=0.003)
    assert perplexity(quantized) != floats
