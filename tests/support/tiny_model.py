"""Tiny seeded models, written by the `gguf` package and so owing nothing to Weft."""

import itertools
from dataclasses import dataclass, field

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

CONTROL_TOKENS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
WORDS = ["▁", *"abcdefghijklmnopqrstuvwxyz", "▁a", "▁b", "he", "▁t", "▁the"]
TOKENS = ["<unk>", *CONTROL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if messages[0].role == 'assistant' %}{{ raise_exception('a user must start') }}{% endif %}"
    "<|im_start|>assistant\n{{ preface }}"
)
ALL_TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K F16 BF16 F32".split()  # noqa: SIM905

# `gguf` cannot encode these, so they are random bytes under f16 scales: the offset of each, and a
# size relative to the first that centres the weights on zero.
K_SCALES = {
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.Q3_K: {108: 1},
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q5_K: {0: 1, 2: 15.5},
    Type.Q6_K: {208: 1},
}


def byte_tokens(data):
    return [TOKENS.index(f"<0x{byte:02X}>") for byte in data]


def random_tokens(count, seed):
    return np.random.default_rng(seed).integers(0, len(TOKENS), count).tolist()


def random_matrix(random, kind, rows, columns, deviation):
    """Returns the encoded matrix."""
    if kind not in K_SCALES:
        values = random.standard_normal((rows, columns), np.float32) * np.float32(deviation)
        return gguf.quantize(values, kind)
    shape = (rows * columns // 256, gguf.GGML_QUANT_SIZES[kind][1])
    blocks = random.integers(0, 256, shape, np.uint8)

    def set_scale(scale):
        for offset, ratio in K_SCALES[kind].items():
            blocks[:, offset : offset + 2] = np.array([scale * ratio], np.float16).view(np.uint8)

    set_scale(1)
    set_scale(deviation / gguf.dequantize(blocks, kind).std())
    return blocks.reshape(rows, -1)


@dataclass
class TinyModel:
    architecture: str = "llama"
    layers: int = 2
    width: int = 96
    inner: int = 128
    heads: int = 6
    kv_heads: int = 2
    head_size: int = 16
    context: int = 4096
    tied: bool = False
    types: list = field(default_factory=lambda: ["F32"])  # Matrices take them in turn.
    settings: dict = field(default_factory=dict)  # Keys without the architecture's prefix.
    template: str | None = CHAT_TEMPLATE
    seed: int = 1

    def __post_init__(self):
        """Fills `tensors`, which a test may change before it writes the file."""
        random = np.random.default_rng(self.seed)
        kinds = itertools.cycle(Type[name] for name in self.types)
        self.tensors = {}

        def matrix(name, rows, columns, gain=1):
            kind = next(kinds)
            data = random_matrix(random, kind, rows, columns, gain / np.sqrt(columns))
            self.tensors[f"{name}.weight"] = (data, kind)

        def vector(name, length, mean):
            self.set(name, random.normal(mean, 0.2, length))

        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        matrix("token_embd", len(TOKENS), self.width, np.sqrt(self.width))
        for block in (f"blk.{i}" for i in range(self.layers)):
            # The queries' gain makes attention sharp enough for positions to matter.
            for role, rows, gain in (("q", queries, 2), ("k", keys, 1), ("v", keys, 1)):
                matrix(f"{block}.attn_{role}", rows, self.width, gain)
                if self.architecture == "qwen2":
                    vector(f"{block}.attn_{role}.bias", rows, 0)
                if self.architecture == "qwen3" and role != "v":
                    vector(f"{block}.attn_{role}_norm.weight", self.head_size, gain)
            matrix(f"{block}.attn_output", self.width, queries)
            matrix(f"{block}.ffn_gate", self.inner, self.width)
            matrix(f"{block}.ffn_up", self.inner, self.width)
            matrix(f"{block}.ffn_down", self.width, self.inner)
            vector(f"{block}.attn_norm.weight", self.width, 1)
            vector(f"{block}.ffn_norm.weight", self.width, 1)
        vector("output_norm.weight", self.width, 1)
        if not self.tied:
            matrix("output", len(TOKENS), self.width)

    def get(self, name):
        return gguf.dequantize(*self.tensors[name])

    def set(self, name, values):
        self.tensors[name] = (np.ascontiguousarray(values, np.float32), Type.F32)

    def write(self, path, dequantized=False):
        writer = gguf.GGUFWriter(path, self.architecture)
        settings = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.inner,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
        for key, value in (settings | self.settings).items():
            add[type(value)](f"{self.architecture}.{key}", value)
        self._add_vocabulary(writer)
        for name, (data, kind) in self.tensors.items():
            if dequantized:
                writer.add_tensor(name, self.get(name))
            else:
                writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    def _add_vocabulary(self, writer):
        kind = gguf.TokenType
        kinds = [kind.UNKNOWN] + [kind.CONTROL] * len(CONTROL_TOKENS) + [kind.BYTE] * 256
        writer.add_tokenizer_model("llama")
        writer.add_token_list(TOKENS)
        writer.add_token_types(kinds + [kind.NORMAL] * len(WORDS))
        writer.add_token_scores([-float(i) for i in range(len(TOKENS))])
        writer.add_bos_token_id(TOKENS.index("<s>"))
        writer.add_eos_token_id(TOKENS.index("</s>"))
        writer.add_add_bos_token(True)
        if self.template is not None:
            writer.add_chat_template(self.template)
