"""Weft's tokenizers against the `tokenizers` package, and SentencePiece against llama.cpp."""

import json
import random
import subprocess
import unicodedata
from collections import Counter
from itertools import pairwise

import gguf
import llama_cpp
import pytest
from tokenizers import Tokenizer

from tests.support.program import BUILD, conformance_path

PROBE = BUILD / "tests/coordinator/text/text_probe"

# From each family's tokenizer.json.
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace(r"\p{N}{1,3}", r"\p{N}")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
GPT4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
KIMI_K2 = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/", "")
DEEPSEEK_V3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPACE_RUNS = [" " * count for count in (4, 3, 2)]  # OLMoE has such tokens, up to 24 long.
FAMILIES = {
    "llama-bpe": {"pattern": LLAMA3, "ignore_merges": True},
    "qwen2": {"pattern": QWEN2, "nfc": True},
    "tekken": {"pattern": TEKKEN, "ignore_merges": True},
    "smollm": {"digits": True, "missing_bytes": "ĄĆ"},  # Bytes 4 and 6, as in SmolLM2.
    "gpt-2": {},
    "olmo": {"nfc": True, "added": SPACE_RUNS},
    "dbrx": {"pattern": LLAMA3},
    "qwen35": {"pattern": QWEN35, "nfc": True},
    "glm4": {"pattern": LLAMA3, "ignore_merges": True},
    "gpt-4o": {"pattern": GPT4O, "ignore_merges": True},
    "kimi-k2": {"pattern": KIMI_K2, "ignore_merges": True},
    "deepseek-v3": {"first": [r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+"], "pattern": DEEPSEEK_V3},
}

CONTROL = ["<|im_start|>", "<|im_end|>"]
USER_DEFINED = ["<think>", "<think>!"]
UNREACHABLE_WORD = "Ġunmerged"  # A token that no merge makes.

KNOWN_CASES = [
    "",
    "a\n\nb",
    "1234567",
    "   leading spaces",
    "trailing   ",
    "I'm sure he'll say we've DON'T I'D it'ſ",
    "我想在apple工作1314151天～ こんにちは 한국어",
    "🦙 👩‍👩‍👧 🇫🇷 ✅",
    "cafe\u0301 \u212b \u1100\u1161\u11a8 a\u0301\u0323 \u0958",
    "a\x04b\x06\x00c",
    "an unmerged word",
    "<|im_start|>user\n<think>!<think><|im_end|><|im_",
]
FRAGMENTS = [
    *"aAzZ019'/.,!-_\n\r\t\x0b\x1c\x85\xa0\u180e\u2003\u2028\u3000\u200b\x04é\u0301\u0323中ǅʰ²Ⅷ٣🦙",
    *"。々〇のー$",
    *[" "] * 8,
    *["'s", "'T", "'re", "'LL", "the", "\r\n", "\n\n", "123"],
]
# Unicode versions differ between libraries, so these are characters that all of them know.
OLD_CHARACTERS = [
    c
    for c in map(chr, range(0x3400))
    if unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c) != "Cn"
]


def random_texts(seed, count, extra=()):
    rng = random.Random(seed)
    pools = [[*FRAGMENTS, *extra]] * 5 + [OLD_CHARACTERS]
    return [
        "".join(rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 30)))
        for _ in range(count)
    ]


@pytest.fixture(scope="module")
def trained():
    """Trained on uncut text, so merges straddle word boundaries and a wrong cut changes ids."""
    letters = gguf.vocab.bytes_to_unicode()
    texts = [[letters[byte] for byte in text.encode()] for text in random_texts(1, 4000)]
    merges = {}
    for _ in range(8):
        counts = Counter(pair for text in texts for pair in pairwise(text))
        for pair, _count in counts.most_common(400):
            merges.setdefault("".join(pair), pair)
        for text in texts:
            for i in reversed(range(len(text) - 1)):
                if "".join(text[i : i + 2]) in merges:
                    text[i : i + 2] = ["".join(text[i : i + 2])]
    return [*letters.values(), *merges], list(merges.values())


def describe(
    trained,
    first=(),
    pattern=None,
    ignore_merges=False,
    nfc=False,
    digits=False,
    missing_bytes="",
    added=(),
):
    """The contents of a tokenizer.json."""

    def kept(text):
        return not set(text) & set(missing_bytes)

    tokens = [*filter(kept, trained[0]), UNREACHABLE_WORD]
    steps = [{"type": "Digits", "individual_digits": True}] if digits else []
    for regex in filter(None, [*first, pattern]):
        split = {"pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
        steps.append({"type": "Split", **split})
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps.append({**byte_level, "use_regex": not pattern})
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": content, "special": content in CONTROL, **flags}
            for i, content in enumerate([*CONTROL, *USER_DEFINED, *added], len(tokens))
        ],
        "normalizer": {"type": "NFC"} if nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": {**byte_level, "use_regex": False},
        "model": {
            "type": "BPE",
            "ignore_merges": ignore_merges,
            "vocab": {token: i for i, token in enumerate(tokens)},
            "merges": [" ".join(pair) for pair in trained[1] if kept("".join(pair))],
        },
    }


def write_vocabulary(path, description, pre_tokenizer):
    tokens = dict.fromkeys(description["model"]["vocab"], gguf.TokenType.NORMAL)
    for added in description["added_tokens"]:
        special = added["special"]
        tokens[added["content"]] = (
            gguf.TokenType.CONTROL if special else gguf.TokenType.USER_DEFINED
        )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_merges(description["model"]["merges"])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def encode(path, texts, parse_special):
    lines = "".join(json.dumps({"text": t, "parse_special": parse_special}) + "\n" for t in texts)
    output = subprocess.check_output([PROBE, path], input=lines.encode(), timeout=300)
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("parse_special", [False, True])
def test_ids_match(name, parse_special, trained, tmp_path):
    description = describe(trained, **FAMILIES[name])
    oracle = Tokenizer.from_str(json.dumps(description)).compile()
    path = write_vocabulary(tmp_path / "vocabulary.gguf", description, name)
    texts = KNOWN_CASES + random_texts(2, 2000, CONTROL + USER_DEFINED)
    for text, answer in zip(texts, encode(path, texts, parse_special), strict=True):
        expected = oracle.encode(text, encode_special_tokens=not parse_special).ids
        assert answer["tokens"] == expected, ascii(text)


def test_every_byte_decodes(trained, tmp_path):
    path = write_vocabulary(
        tmp_path / "vocabulary.gguf", describe(trained, pattern=LLAMA3), "llama-bpe"
    )
    texts = KNOWN_CASES + ["".join(OLD_CHARACTERS), "\U0010ffff\U00040000\ue000"]
    assert [answer["text"] for answer in encode(path, texts, parse_special=False)] == texts


def assert_same_as_llama_cpp(path, fragments, parse_special):
    oracle = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    rng = random.Random(4)
    texts = ["".join(rng.choices(fragments, k=rng.randint(1, 12))) for _ in range(1000)]
    for text, answer in zip(texts, encode(path, texts, parse_special), strict=True):
        expected = oracle.tokenize(text.encode(), add_bos=False, special=parse_special)
        assert answer["tokens"] == expected, ascii(text)


@pytest.mark.parametrize("parse_special", [False, True])
def test_phi_3_drops_white_space_after_its_markers(parse_special):
    markers = ["<|user|>", "<|end|>", "<|assistant|>", "<|endoftext|>", "<s>", "</s>", "<unk>"]
    # This early file types them as user-defined, so that llama.cpp finds them in any text.
    fragments = [*" \n\t\r", "Hello", "é", "<|", *(markers if parse_special else ["<s>"])]
    path = conformance_path("conformance/tokenizers/phi-3.gguf")
    assert_same_as_llama_cpp(path, fragments, parse_special)


@pytest.mark.parametrize("parse_special", [False, True])
def test_gemmas_kind_of_vocabulary(parse_special, tmp_path):
    control = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    added = ["\n", "\n\n", "\n\n\n", "  ", "   ", "<b>", "</s>"]
    words = ["▁", *"abé", "ab", "▁a", "▁ab"]
    kinds = dict.fromkeys(control, gguf.TokenType.CONTROL)
    kinds |= dict.fromkeys(added, gguf.TokenType.USER_DEFINED)
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    kinds |= dict.fromkeys(words, gguf.TokenType.NORMAL)
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([-float(i) for i in range(len(kinds))])
    writer.add_bos_token_id(2)
    writer.add_eos_token_id(1)
    writer.add_unk_token_id(3)
    writer.add_add_space_prefix(False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    # To llama.cpp, </s> ends a reply in every family.
    fragments = [*" \nabé中", "<b>", "<bos>", "<start_of_turn>", "<end_of_turn>"]
    assert_same_as_llama_cpp(tmp_path / "vocabulary.gguf", fragments, parse_special)
    (answer,) = encode(tmp_path / "vocabulary.gguf", ["a</s>"], parse_special)
    assert answer == {"tokens": [list(kinds).index(t) for t in ("a", "</s>")], "text": "a</s>"}
