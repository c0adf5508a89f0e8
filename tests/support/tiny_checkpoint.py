"""Tiny seeded Hugging Face checkpoints, and their logits as Transformers defines them."""

import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

Json = dict[str, Any]

CORPUS = "the theme of these weavers is that there the warp meets the weft, 12 or 1234 times"
CONTROLS = ["<|start|>", "<|end|>", "<|turn|>", "<|tool|>"]
CLASSES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
VOCABULARY, WIDTH, INNER, LAYERS, HEADS, KV_HEADS = 352, 64, 96, 2, 4, 2


def learn_merges(words: list[str], count: int) -> list[list[str]]:
    pieces = [list(word) for word in words]
    merges = []
    for _ in range(count):
        left, right = Counter(p for word in pieces for p in pairwise(word)).most_common(1)[0][0]
        merges.append([left, right])
        for word in pieces:
            for i in range(len(word) - 1):
                if word[i : i + 2] == [left, right]:
                    word[i : i + 2] = [left + right]
    return merges


def added_token(index: int, text: str, special: bool = True) -> Json:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": index, "content": text, "special": special, **flags}


def byte_level(use_regex: bool) -> Json:
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": use_regex,
    }


def start_with(text: str, index: int) -> Json:
    """A post-processor that puts a token before each text."""
    pieces = [{"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": pieces,
        "pair": [*pieces, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {text: {"id": text, "ids": [index], "tokens": [text]}},
    }


def tokenizer_of(tokens: list[str], added: list[Json], **model: Any) -> Json:
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": None,
        "decoder": None,
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, **model},
    }


def byte_level_tokenizer() -> Json:
    """CONTROLS have the first ids, and the last token is <think>."""
    alphabet = [*range(33, 127), *range(161, 173), *range(174, 324)]
    merges = learn_merges([f"Ġ{word}" for word in CORPUS.split()] + ["1234"] * 3, 30)
    tokens = [*CONTROLS, *map(chr, alphabet), *map("".join, merges)]
    added = [added_token(index, text) for index, text in enumerate(CONTROLS)]
    added.append(added_token(len(tokens), "<think>", special=False))
    return tokenizer_of(tokens, added, merges=merges) | {"pre_tokenizer": byte_level(True)}


def sentence_piece_tokenizer() -> Json:
    """Ids run against the order of the merges, so that only right scores give right tokens."""
    words = [f"▁{word}" for word in CORPUS.split()]
    made = ["".join(pair) for pair in learn_merges(words, 30)]
    pieces = [*reversed(made), *sorted(set("".join(words)))]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    # As in converted SentencePiece models, every way to cut a piece in two is a merge.
    cuts = [(piece[:i], piece[i:]) for piece in made for i in range(1, len(piece))]
    merges = [f"{left} {right}" for left, right in cuts if left in pieces and right in pieces]
    added = [added_token(index, text) for index, text in enumerate(tokens[:3])]
    return tokenizer_of(tokens, added, merges=merges, byte_fallback=True, unk_token="<unk>")


@dataclass
class Checkpoint:
    config: Json
    weights: dict[str, np.ndarray]
    tokenizer: Json = field(default_factory=byte_level_tokenizer)
    other_files: dict[str, Json] = field(default_factory=dict)

    def write(self, folder: Path, shards: int = 1) -> Path:
        folder.mkdir(exist_ok=True)
        files = {"config.json": self.config, "tokenizer.json": self.tokenizer, **self.other_files}
        if shards == 1:
            save_file(self.weights, folder / "model.safetensors")
        else:
            homes = {name: f"part-{i % shards}.safetensors" for i, name in enumerate(self.weights)}
            files["model.safetensors.index.json"] = {"weight_map": homes}
            for home in set(homes.values()):
                save_file(
                    {n: w for n, w in self.weights.items() if homes[n] == home}, folder / home
                )
        for name, contents in files.items():
            (folder / name).write_text(json.dumps(contents))
        return folder

    def logits(self, tokens: list[int]) -> np.ndarray:
        """In float64, with the checkpoint's own tensor names and half-against-half rotation."""
        weights = {name: weight.astype(np.float64) for name, weight in self.weights.items()}
        size = self.config.get("head_dim", WIDTH // HEADS)
        frequencies, gain = rope_frequencies(self.config, size)
        angles = np.outer(np.arange(len(tokens)), np.tile(frequencies, 2))[:, None, :]
        future = np.triu(np.full((len(tokens), len(tokens)), -np.inf), 1)

        def linear(name: str, x: np.ndarray) -> np.ndarray:
            return np.asarray(x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0))

        def norm(name: str, x: np.ndarray) -> np.ndarray:
            mean_square = (x * x).mean(-1, keepdims=True) + self.config["rms_norm_eps"]
            return np.asarray(x / np.sqrt(mean_square) * weights[f"{name}.weight"])

        def heads(name: str, x: np.ndarray) -> np.ndarray:
            x = linear(f"{name}_proj", x).reshape(len(tokens), -1, size)
            x = norm(f"{name}_norm", x) if f"{name}_norm.weight" in weights else x
            return x.repeat(HEADS // x.shape[1], axis=1)

        def rotate(x: np.ndarray) -> np.ndarray:
            turned = np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1)
            return np.asarray(gain * (x * np.cos(angles) + turned * np.sin(angles)))

        x = weights["model.embed_tokens.weight"][tokens]
        for layer in (f"model.layers.{i}" for i in range(LAYERS)):
            normed = norm(f"{layer}.input_layernorm", x)
            q, k, v = (heads(f"{layer}.self_attn.{part}", normed) for part in "qkv")
            odds = np.exp(np.einsum("qhd,khd->hqk", rotate(q), rotate(k)) / size**0.5 + future)
            mixed = np.einsum("hqk,khd->qhd", odds / odds.sum(-1, keepdims=True), v)
            x = x + linear(f"{layer}.self_attn.o_proj", mixed.reshape(len(tokens), -1))
            normed = norm(f"{layer}.post_attention_layernorm", x)
            gate, up = (linear(f"{layer}.mlp.{part}_proj", normed) for part in ("gate", "up"))
            x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
        output = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
        return linear(output, norm("model.norm", x))


def rope_frequencies(config: Json, size: int) -> tuple[np.ndarray, float]:
    """The angle per position of each pair, and the gain on queries and keys."""
    rope: Json = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base = rope.get("rope_theta") or config.get("rope_theta") or 10000
    plain = base ** -(np.arange(0, size, 2) / size)
    slow = plain / rope.get("factor", 1)
    original = rope.get("original_max_position_embeddings", 0)
    match rope.get("rope_type", rope.get("type")):
        case "llama3":
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            wavelength = 2 * np.pi / plain
            smooth = (original / wavelength - low) / (high - low)
            ranges = [wavelength > original / low, wavelength < original / high]
            return np.select(ranges, [slow, plain], slow + smooth * (plain - slow)), 1
        case "yarn":
            ends = size * np.log(original / (2 * np.pi * np.array([32, 1]))) / (2 * np.log(base))
            first, last = max(np.floor(ends[0]), 0), min(np.ceil(ends[1]), size - 1)
            ramp = np.clip((np.arange(size // 2) - first) / (last - first), 0, 1)
            return plain + ramp * (slow - plain), 0.1 * np.log(rope["factor"]) + 1
    return slow, 1


def make_checkpoint(model_type: str = "llama", **settings: Any) -> Checkpoint:
    config = {
        "model_type": model_type,
        "architectures": [f"{CLASSES[model_type]}ForCausalLM"],
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-5,
        "bos_token_id": 0,
        "eos_token_id": 1,
        **settings,
    }
    random = np.random.default_rng(1)
    weights = {}

    def add_matrix(name: str, rows: int, columns: int, bias: bool = False) -> None:
        weights[f"{name}.weight"] = random.normal(0, columns**-0.5, (rows, columns))
        if bias:
            weights[f"{name}.bias"] = random.normal(0, 0.5, rows)

    def add_norm(name: str, length: int) -> None:
        weights[f"{name}.weight"] = random.uniform(0.5, 1.5, length)

    size = settings.get("head_dim", WIDTH // HEADS)
    biased, mlp_biased = settings.get("attention_bias", False), settings.get("mlp_bias", False)
    add_matrix("model.embed_tokens", VOCABULARY, WIDTH)
    for layer in (f"model.layers.{i}" for i in range(LAYERS)):
        add_norm(f"{layer}.input_layernorm", WIDTH)
        for part, count in zip("qkv", [HEADS, KV_HEADS, KV_HEADS], strict=True):
            name = f"{layer}.self_attn.{part}"
            add_matrix(f"{name}_proj", count * size, WIDTH, biased or model_type == "qwen2")
            if model_type == "qwen3" and part != "v":
                add_norm(f"{name}_norm", size)
        add_matrix(f"{layer}.self_attn.o_proj", WIDTH, HEADS * size, biased)
        add_norm(f"{layer}.post_attention_layernorm", WIDTH)
        add_matrix(f"{layer}.mlp.gate_proj", INNER, WIDTH, mlp_biased)
        add_matrix(f"{layer}.mlp.up_proj", INNER, WIDTH, mlp_biased)
        add_matrix(f"{layer}.mlp.down_proj", WIDTH, INNER, mlp_biased)
    add_norm("model.norm", WIDTH)
    if not settings.get("tie_word_embeddings"):
        add_matrix("lm_head", VOCABULARY, WIDTH)
    return Checkpoint(config, {name: weight.astype(np.float32) for name, weight in weights.items()})
