"""What `weft quantize` writes, read by the gguf package and run by llama.cpp."""

import json

import gguf
import llama_cpp
import numpy as np
import pytest
import tokenizers
from gguf import GGMLQuantizationType as Type

from tests.support import api, llama
from tests.support import tiny_checkpoint as tiny
from tests.support.program import output_of, refusal_of, run
from tests.support.tiny_checkpoint import make_checkpoint

TOKENS = [int(token) for token in np.random.default_rng(2).integers(4, 290, 100)]
TEXTS = [tiny.CORPUS, "The weft's 12345 themes,\n\n  there\tthé 织 🧵", "theme1234the"]

# One f32 rounding, at worst, for each term of the sums that lie in series before a logit.
ROUNDINGS = tiny.LAYERS * (4 * tiny.WIDTH + tiny.INNER + len(TOKENS)) + tiny.WIDTH
TOLERANCE = ROUNDINGS * 2.0**-24


def quantize(source, output, kind="F32"):
    output_of("quantize", source, output, kind)
    return output


@pytest.fixture
def convert(tmp_path):
    def convert(checkpoint, kind="F32", shards=1):
        return quantize(checkpoint.write(tmp_path / "tiny", shards), tmp_path / "tiny.gguf", kind)

    return convert


@pytest.fixture
def refusal(tmp_path):
    def refusal(checkpoint):
        error = refusal_of("quantize", checkpoint.write(tmp_path / "tiny"), tmp_path / "out", "F16")
        assert not (tmp_path / "out").exists()
        return error

    return refusal


def metadata(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def llama_logits(path):
    return llama.logits(llama.load(path, 128, llama_cpp.GGML_TYPE_F32), TOKENS)


def distance(logits, expected):
    return np.abs(logits - expected).max() / np.abs(expected).max()


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": {},
    "tied": {"tie_word_embeddings": True, "rope_theta": 500},
    "attention_bias": {"attention_bias": True},
    "mlp_bias": {"mlp_bias": True},
    "llama3": {"rope_scaling": LLAMA3},
    "linear": {"rope_scaling": {"type": "linear", "factor": 2}},
    "rope_parameters": {"rope_parameters": LLAMA3 | {"rope_theta": 500}, "dtype": "float32"},
    "mistral": {"model_type": "mistral", "sliding_window": None, "head_dim": 32},
    "qwen2": {"model_type": "qwen2", "sliding_window": 8, "use_sliding_window": False},
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
    "yarn": {"model_type": "qwen3", "head_dim": 32, "rope_scaling": YARN},
    "granite": {"model_type": "granite", "tie_word_embeddings": True},
    "granitemoe": {"model_type": "granitemoe"},
    "granitemoeshared": {"model_type": "granitemoeshared"},
    "mixtral": {"model_type": "mixtral"},
    "olmoe": {"model_type": "olmoe"},
    "qwen2_moe": {"model_type": "qwen2_moe", "tie_word_embeddings": True},
    "qwen3_moe": {"model_type": "qwen3_moe", "head_dim": 32},
}


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_computes_what_the_checkpoint_means(convert, name):
    checkpoint = make_checkpoint(**MODELS[name])
    path = convert(checkpoint, shards=3 if name.startswith("qwen2") else 1)
    if name != "mlp_bias":  # Weft converts these biases but does not run them.
        assert run("inspect", path).stdout.split()[-2:] == ["supported", "yes"]
    logits = llama_logits(path)
    assert distance(logits, checkpoint.logits(TOKENS)) < TOLERANCE

    checkpoint.config["rope_scaling"] = {"type": "linear", "factor": 1.1}
    assert distance(logits, checkpoint.logits(TOKENS)) > 10 * TOLERANCE


@pytest.mark.parametrize("family", ["granitemoeshared", "mixtral", "olmoe", "qwen2_moe"])
def test_fused_experts_convert_to_the_same_file(convert, family):
    checkpoint = make_checkpoint(family)
    published, names = convert(checkpoint).read_bytes(), checkpoint.stored().keys()
    checkpoint.fused = True
    assert checkpoint.stored().keys() != names
    assert convert(checkpoint).read_bytes() == published


@pytest.mark.parametrize(("family", "renormalize"), [("qwen3_moe", False), ("olmoe", True)])
def test_an_unusual_norm_topk_prob_is_followed(processes, tmp_path, family, renormalize):
    checkpoint = make_checkpoint(family, norm_topk_prob=renormalize)
    path = tmp_path / "tiny.gguf"
    assert "llama.cpp assumes" in run("quantize", checkpoint.write(tmp_path), path, "F32").stderr
    response = processes.serve(path, workers=1).generate(api.request(TOKENS[:1], 1, logits=True))
    # A first token attends only to itself, so just each layer's values are rounded to f16.
    tolerance = tiny.LAYERS * 2.0**-11
    assert distance(api.logits_of(response), checkpoint.logits(TOKENS[:1])) < tolerance
    checkpoint.config["norm_topk_prob"] = not renormalize
    assert distance(api.logits_of(response), checkpoint.logits(TOKENS[:1])) > 10 * tolerance


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
def test_each_type_has_the_bytes_that_the_gguf_package_gives(convert, tmp_path, kind):
    exact = convert(make_checkpoint("qwen2_moe"))
    path = quantize(exact, tmp_path / "small.gguf", kind.lower())
    written = tensors(path)
    for name, tensor in tensors(exact).items():
        expected = Type.F32 if tensor.data.ndim == 1 or "gate_inp" in name else Type[kind]
        if name in ("token_embd.weight", "output.weight") and kind.startswith("Q"):
            expected = Type.Q8_0
        assert written[name].tensor_type == expected, name
        assert written[name].data.tobytes() == gguf.quantize(tensor.data, expected).tobytes(), name
    assert metadata(path)["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{kind}"]
    assert np.isfinite(llama_logits(path)).all()


def test_sixteen_bit_checkpoints_lose_nothing(tmp_path):
    checkpoint = make_checkpoint(attention_bias=True)
    # Values that F16 and BF16 both hold exactly.
    exact = {name: np.round(weight * 64) / 64 for name, weight in checkpoint.weights.items()}
    results = []
    for dtype in ["F32", "F16", "BF16"]:
        stored = np.float32 if dtype == "F32" else np.float16
        checkpoint.weights = {
            name: gguf.quantize(weight, Type[dtype]).view(stored) for name, weight in exact.items()
        }
        path = checkpoint.write(tmp_path / "tiny") / "model.safetensors"
        if dtype == "BF16":  # NumPy has no such type, so the header is relabelled.
            data = path.read_bytes()
            end = 8 + int.from_bytes(data[:8], "little")
            header = data[8:end].replace(b'"F16"', b'"BF16"')
            path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
        results.append(quantize(path.parent, tmp_path / "out.gguf").read_bytes())
    assert results[0] == results[1] == results[2]


def test_a_tied_output_is_kept_only_if_it_differs(convert):
    checkpoint = make_checkpoint()
    checkpoint.config["tie_word_embeddings"] = True
    assert "output.weight" in tensors(convert(checkpoint))
    checkpoint.weights["lm_head.weight"] = checkpoint.weights["model.embed_tokens.weight"].copy()
    assert "output.weight" not in tensors(convert(checkpoint))
    del checkpoint.weights["model.embed_tokens.weight"]
    assert "output.weight" not in tensors(convert(checkpoint))


def splits(*patterns, digits=False):
    steps = [
        {"type": "Split", "pattern": {"Regex": p}, "behavior": "Isolated", "invert": False}
        for p in patterns
    ]
    steps += [{"type": "Digits", "individual_digits": True}] * digits
    return {"type": "Sequence", "pretokenizers": [*steps, tiny.byte_level(not patterns)]}


def words_and(numbers):
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{numbers}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


LEAD, UPPER, LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
TEKKEN = (
    f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
PRE_TOKENIZERS = {
    "gpt-2": {},
    "olmo": {"normalizer": {"type": "NFC"}},
    "smollm": {"pre_tokenizer": splits(digits=True)},
    "llama-bpe": {
        "pre_tokenizer": splits(words_and(r"\p{N}{1,3}")),
        "post_processor": {
            "type": "Sequence",
            "processors": [tiny.byte_level(True), tiny.start_with("<|start|>", 0)],
        },
    },
    "qwen2": {"pre_tokenizer": splits(words_and(r"\p{N}")), "normalizer": {"type": "NFC"}},
    "tekken": {"pre_tokenizer": splits(TEKKEN)},
    "deepseek-coder": {
        "pre_tokenizer": splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", CJK, digits=True),
        "normalizer": {"type": "Sequence", "normalizers": []},
    },
}


def assert_same_tokens(path, tokenizer, texts):
    expected = tokenizers.Tokenizer.from_str(json.dumps(tokenizer)).compile()
    model = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    for text in texts:
        ids = list(expected.encode(text).ids)
        assert model.tokenize(text.encode(), special=True) == ids, text
        assert json.loads(run("tokenize", "--special", "-m", path, stdin=text).stdout) == ids, text


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_byte_level_tokenizers_keep_their_tokens(convert, name):
    checkpoint = make_checkpoint()
    checkpoint.tokenizer |= PRE_TOKENIZERS[name]
    path = convert(checkpoint)
    assert metadata(path)["tokenizer.ggml.pre"] == name
    assert_same_tokens(path, checkpoint.tokenizer, [*TEXTS, "<|turn|>the<think> weft"])


PREPEND = {"type": "Prepend", "prepend": "▁"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


@pytest.mark.parametrize(
    "steps",
    [
        {"normalizer": {"type": "Sequence", "normalizers": [PREPEND, REPLACE]}},
        {"normalizer": REPLACE},
        {"pre_tokenizer": METASPACE, "post_processor": tiny.start_with("<s>", 1)},
    ],
)
def test_sentence_piece_scores_reproduce_the_merges(convert, steps):
    checkpoint = make_checkpoint(bos_token_id=1, eos_token_id=2)
    checkpoint.tokenizer = tiny.sentence_piece_tokenizer() | steps
    random = np.random.default_rng(3)
    jumbles = ["t" + "".join(random.choice(list("thewarsm "), 200)) for _ in range(10)]
    assert_same_tokens(convert(checkpoint), checkpoint.tokenizer, TEXTS + jumbles)


def test_special_tokens_and_padding(convert):
    checkpoint = make_checkpoint()
    think = checkpoint.tokenizer["added_tokens"][-1]["id"]
    extra = {think + 1: "<|marker|>", tiny.VOCABULARY: "<no embedding>"}
    checkpoint.other_files = {
        "generation_config.json": {"eos_token_id": [1, 2, 3]},
        "tokenizer_config.json": {
            "tokenizer_class": "LlamaTokenizerFast",
            "add_bos_token": True,
            "eos_token": {"content": "<|turn|>"},
            "added_tokens_decoder": {i: tiny.added_token(i, t, False) for i, t in extra.items()},
        },
    }
    keys = {k.removeprefix("tokenizer.ggml."): v for k, v in metadata(convert(checkpoint)).items()}
    assert [keys[f"{role}_token_id"] for role in ("bos", "eos", "eot", "eom")] == [0, 2, 1, 3]
    assert keys["add_bos_token"]
    assert len(keys["tokens"]) == tiny.VOCABULARY
    assert keys["tokens"][think : think + 3] == ["<think>", "<|marker|>", f"[PAD{think + 2}]"]
    types = [gguf.TokenType(kind).name for kind in keys["token_type"][think - 1 : think + 3]]
    assert types == ["NORMAL", "USER_DEFINED", "CONTROL", "UNUSED"]


def test_chat_templates_from_each_place(convert, tmp_path):
    checkpoint = make_checkpoint()
    key = "tokenizer.chat_template"
    assert key not in metadata(convert(checkpoint))
    checkpoint.other_files["chat_template.json"] = {"chat_template": "separate"}
    assert metadata(convert(checkpoint))[key] == "separate"
    listed = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]
    checkpoint.other_files["tokenizer_config.json"] = {"chat_template": listed}
    keys = metadata(convert(checkpoint))
    assert (keys[key], keys[f"{key}.tool_use"]) == ("listed", "tools")
    (tmp_path / "tiny/chat_template.jinja").write_bytes("é\r\nfile".encode())
    assert metadata(convert(checkpoint))[key] == "é\nfile"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "gemma2"}, "gemma2"),
        ({"model_type": "gpt_oss"}, "from GGUF files"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling.type"),
        ({"rope_scaling": YARN | {"mscale": 0.7}}, "mscale"),
        ({"rope_scaling": YARN | {"beta_fast": 16}}, "beta_fast"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ({"model_type": "mistral", "architectures": [], "sliding_window": 64}, "sliding_window"),
        ({"num_hidden_layers": 1}, "tensor model.layers.1."),
        ({"num_hidden_layers": 2**31 - 1}, "model.layers.2.input_layernorm.weight is missing"),
        ({"num_key_value_heads": 4}, "k_proj.weight has the shape [32, 64]"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"hidden_size": "64"}, 'hidden_size should be an integer, but is "64"'),
        ({"eos_token_id": 999}, "eos_token_id"),
    ],
)
def test_unknown_settings_are_refused_by_name(refusal, settings, named):
    checkpoint = make_checkpoint()
    checkpoint.config |= settings
    assert named in refusal(checkpoint)


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("qwen3_moe", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen2_moe", {"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ("qwen2_moe", {"use_sliding_window": True, "sliding_window": 8}, "sliding_window"),
        ("mixtral", {"sliding_window": 8}, "sliding_window"),
        ("olmoe", {"clip_qkv": 8.0}, "clip_qkv"),
        ("olmoe", {"num_key_value_heads": 2}, "num_key_value_heads"),
        ("olmoe", {"num_experts_per_tok": 6}, "num_experts_per_tok should be at most the 5"),
        ("olmoe", {"num_experts": 0}, "num_experts"),
        ("mixtral", {"num_local_experts": 2**31 - 1}, "gate.weight has the shape [5, 64]"),
        (
            "granitemoe",
            {"intermediate_size": 192},
            "input_linear.weight has the shape [5, 192, 64]",
        ),
        (
            "granitemoeshared",
            {"shared_intermediate_size": 0},
            "shared_mlp.input_linear.weight is no",
        ),
        ("granitemoe", {"position_embedding_type": "nope"}, "nope"),
        ("granite", {"logits_scaling": 0}, "logits_scaling"),
    ],
)
def test_unknown_mixtures_are_refused_by_name(refusal, family, settings, named):
    checkpoint = make_checkpoint(family)
    checkpoint.config |= settings
    assert named in refusal(checkpoint)


def test_an_odd_or_missing_expert_is_named(refusal):
    checkpoint, name = make_checkpoint("olmoe"), "model.layers.1.mlp.experts.3.up_proj.weight"
    checkpoint.weights[name] = checkpoint.weights[name].astype(np.float16)
    assert f"{name} is F16, but the experts before it are F32" in refusal(checkpoint)
    del checkpoint.weights[name]
    assert f"{name} is missing" in refusal(checkpoint)


@pytest.mark.parametrize(
    ("steps", "model", "named"),
    [
        ({"pre_tokenizer": splits(words_and(r"\p{N}{1,2}"))}, {}, r"\p{N}{1,2}"),
        ({"pre_tokenizer": tiny.byte_level(True) | {"add_prefix_space": True}}, {}, "prefix"),
        ({"normalizer": {"type": "Lowercase"}}, {}, "Lowercase"),
        ({"post_processor": {"type": "BertProcessing"}}, {}, "BertProcessing"),
        ({}, {"type": "Unigram"}, "Unigram"),
        ({}, {"ignore_merges": True}, "ignore_merges"),
        ({}, {"vocab": {"a": 999}}, "vocab.a"),
    ],
)
def test_unknown_tokenizers_are_refused_by_name(refusal, steps, model, named):
    checkpoint = make_checkpoint()
    checkpoint.tokenizer |= steps
    checkpoint.tokenizer["model"] |= model
    assert named in refusal(checkpoint)


@pytest.mark.parametrize("max_tensors", [0, 2])
def test_files_from_the_gguf_package_open_whole_or_split(tmp_path, max_tensors):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=max_tensors)
    values = {"uint8": 200, "int16": -3, "uint64": 2**63, "float64": 0.1, "bool": True}
    for kind, value in values.items():
        getattr(writer, f"add_{kind}")(f"test.{kind}", value)
    random = np.random.default_rng(4)
    expected = {}
    for kind in [Type.F16, Type.BF16, Type.Q4_1, Type.Q5_0, Type.Q8_0]:
        blocks = gguf.quantize(random.standard_normal((2, 3, 64), np.float32), kind)
        writer.add_tensor(f"{kind.name}.weight", blocks, raw_dtype=kind)
        expected[f"{kind.name}.weight"] = gguf.dequantize(blocks, kind).tolist()
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    shards = sorted(tmp_path.glob("m*.gguf"))
    assert len(shards) == (3 if max_tensors else 1)
    assert "is the input" in run("quantize", shards[-1], shards[0], "F32").stderr
    path = quantize(shards[-1], tmp_path / "out.gguf")
    assert {name: tensor.data.tolist() for name, tensor in tensors(path).items()} == expected
    keys = metadata(path)
    assert {kind: keys[f"test.{kind}"] for kind in values} == values
    assert "split.count" not in keys
