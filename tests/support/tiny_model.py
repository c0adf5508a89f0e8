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
CODEBOOK_TYPES = "IQ4_NL IQ4_XS MXFP4 IQ3_XXS IQ3_S IQ2_XXS IQ2_XS IQ2_S IQ1_S IQ1_M".split()  # noqa: SIM905

GRANITE_SCALES = {
    "embedding_scale": 1.5,
    "residual_scale": 0.6,
    "attention.scale": 0.2,
    "logit_scale": 3.0,
}

# `gguf` cannot encode these, so they are random bytes under f16 scales: the offset of each, and a
# size relative to the first that centres the weights on zero.
K_SCALES = {
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.Q3_K: {108: 1},
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q5_K: {0: 1, 2: 15.5},
    Type.Q6_K: {208: 1},
    **{Type[name]: {0: 1} for name in CODEBOOK_TYPES if name != "MXFP4"},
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
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (rows * columns // size, block_bytes), np.uint8)

    def set_scale(scale):
        if kind == Type.IQ1_M:  # Its last four 16-bit words each end in a nibble of the scale.
            nibbles = np.float16(scale).view(np.uint16) >> np.arange(0, 16, 4) & 15
            blocks[:, -7::2] = blocks[:, -7::2] & 15 | nibbles << 4
            return
        for offset, ratio in K_SCALES[kind].items():
            blocks[:, offset : offset + 2] = np.array([scale * ratio], np.float16).view(np.uint8)

    set_scale(1)
    set_scale(deviation / gguf.dequantize(blocks, kind).std())
    return blocks.reshape(rows, -1)


def add_settings(writer, settings):
    """A setting of None is left out."""
    for key, value in settings.items():
        if value is not None:
            kinds = {bool: "bool", int: "uint32", float: "float32", str: "string", list: "array"}
            kind = kinds[type(value)]
            getattr(writer, f"add_{kind}")(f"{writer.arch}.{key}", value)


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
    experts: int = 0  # Each has `inner` rows. An architecture that needs them defaults to 7.
    used: int = 3
    tokens: list = field(default_factory=lambda: TOKENS)
    shared_inner: int = 0  # Of the shared expert. In qwen2moe it defaults to `inner`.

    def __post_init__(self):
        """Fills `tensors`, which a test may change before it writes the file."""
        if self.architecture.endswith("moe"):
            self.experts = self.experts or 7
        if self.architecture == "qwen2moe":
            self.shared_inner = self.shared_inner or self.inner
        random = np.random.default_rng(self.seed)
        kinds = itertools.cycle(Type[name] for name in self.types)
        self.tensors = {}

        def matrix(name, rows, columns, gain=1, stack=0):
            kind, deviation = next(kinds), gain / np.sqrt(columns)
            data = random_matrix(random, kind, rows * (stack or 1), columns, deviation)
            self.tensors[f"{name}.weight"] = (
                data.reshape(stack, rows, -1) if stack else data,
                kind,
            )

        def gated(block, suffix, inner, stack=0):
            matrix(f"{block}.ffn_gate{suffix}", inner, self.width, stack=stack)
            matrix(f"{block}.ffn_up{suffix}", inner, self.width, stack=stack)
            matrix(f"{block}.ffn_down{suffix}", self.width, inner, stack=stack)

        def router(name, *rows):
            self.set(f"{name}.weight", random.normal(0, self.width**-0.5, (*rows, self.width)))

        def vector(name, length, mean):
            self.set(name, random.normal(mean, 0.2, length))

        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        matrix("token_embd", len(self.tokens), self.width, np.sqrt(self.width))
        for block in (f"blk.{i}" for i in range(self.layers)):
            # The queries' gain makes attention sharp enough for positions to matter.
            for role, rows, gain in (("q", queries, 2), ("k", keys, 1), ("v", keys, 1)):
                matrix(f"{block}.attn_{role}", rows, self.width, gain)
                if self.architecture.startswith("qwen2"):
                    vector(f"{block}.attn_{role}.bias", rows, 0)
                if self.architecture.startswith("qwen3") and role != "v":
                    vector(f"{block}.attn_{role}_norm.weight", self.head_size, gain)
                if self.architecture == "olmoe" and role != "v":
                    vector(f"{block}.attn_{role}_norm.weight", rows, gain)
            matrix(f"{block}.attn_output", self.width, queries)
            gated(block, "_exps" if self.experts else "", self.inner, self.experts)
            if self.experts:
                router(f"{block}.ffn_gate_inp", self.experts)
            if self.shared_inner:
                gated(block, "_shexp", self.shared_inner)
            if self.architecture == "qwen2moe":
                router(f"{block}.ffn_gate_inp_shexp")
            vector(f"{block}.attn_norm.weight", self.width, 1)
            vector(f"{block}.ffn_norm.weight", self.width, 1)
        vector("output_norm.weight", self.width, 1)
        if not self.tied:
            matrix("output", len(self.tokens), self.width)

    def get(self, name):
        return gguf.dequantize(*self.tensors[name])

    def set(self, name, values):
        self.tensors[name] = (np.ascontiguousarray(values, np.float32), Type.F32)

    def avoid(self, experts):
        """No token then chooses any of `experts`, in any layer, while enough others remain."""
        self._reserve([self.width - 1], 1)
        for layer in range(self.layers):
            self.tensors[f"blk.{layer}.ffn_gate_inp.weight"][0][list(experts), -1] = -1000
        return self

    def route_clearly(self):
        """Each token's router logits are then evenly spaced, so no rounding changes a choice."""
        random = np.random.default_rng(self.seed)
        levels = np.tile(np.linspace(-1.5, 1.5, self.experts), (len(self.tokens), 1))
        self._reserve(list(range(self.experts)), random.permuted(levels, axis=1))
        for block in (f"blk.{i}" for i in range(self.layers)):
            picks = random.permutation(np.eye(self.experts, self.width))
            self.set(f"{block}.ffn_gate_inp.weight", picks / self.get(f"{block}.ffn_norm.weight"))
        return self

    def _reserve(self, channels, values):
        """The residual keeps each token's `values` in `channels`, since no block writes there."""
        embedding = self.get("token_embd.weight")
        embedding[:, channels] = values
        self.set("token_embd.weight", embedding)
        for name, (data, _) in self.tensors.items():
            if ".attn_output" in name or ".ffn_down" in name:
                data[..., channels, :] = 0  # In every type, zero bytes are zeros.

    def write(self, path, dequantized=False, max_tensors=0):
        """With `max_tensors`, it writes shards of that many, whose names add to `path`."""
        writer = gguf.GGUFWriter(path, self.architecture, split_max_tensors=max_tensors)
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
        if self.experts:
            settings |= {
                "expert_count": self.experts,
                "expert_used_count": self.used,
                "expert_feed_forward_length": self.inner,
                "expert_shared_feed_forward_length": self.shared_inner,
            }
        if self.architecture.startswith("granite"):
            settings |= GRANITE_SCALES
        add_settings(writer, settings | self.settings)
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
        def kind_of(token):
            if token.startswith("<0x"):
                return gguf.TokenType.BYTE
            if token == "<unk>":
                return gguf.TokenType.UNKNOWN
            return gguf.TokenType.CONTROL if token[0] in "<[" else gguf.TokenType.NORMAL

        writer.add_tokenizer_model("llama")
        writer.add_token_list(self.tokens)
        writer.add_token_types([kind_of(token) for token in self.tokens])
        writer.add_token_scores([-float(i) for i in range(len(self.tokens))])
        writer.add_bos_token_id(self.tokens.index("<s>"))
        writer.add_eos_token_id(self.tokens.index("</s>"))
        writer.add_add_bos_token(True)
        if self.template is not None:
            writer.add_chat_template(self.template)
