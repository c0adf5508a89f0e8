"""Judges a server's logits by llama.cpp's.

The truth is llama.cpp with f32 weights and an f32 cache. Weft rounds its cache to f16, and with
mul_mat_q its activations to int8. So does llama.cpp in its usual settings, which measures what such
rounding does to the model at hand. Weft's roundings fall differently, and may cost twice as much.
"""

import llama_cpp
import numpy as np

from tests.support import api, llama
from tests.support.tiny_model import random_tokens

DECODED = 8


def distance(logits, truth):
    return np.linalg.norm(logits - truth) / np.linalg.norm(truth)


def median_distance(logits, truth):
    return np.median([distance(*rows) for rows in zip(logits, truth, strict=True)])


class Oracle:
    def __init__(self, model, folder, length=300, first=0, float_weights=False, measure=distance):
        """It judges the rows from `first` on."""
        self.measure = measure
        self.tokens, self.first = random_tokens(length + 1, seed=3), first
        self.path = model.write(folder / "model.gguf")
        exact_path = model.write(folder / "f32.gguf", dequantized=True)
        self.truth = self._logits(exact_path, llama_cpp.GGML_TYPE_F32)
        rounded = self._logits(exact_path if float_weights else self.path, llama_cpp.GGML_TYPE_F16)
        # llama.cpp's RoPE angles are f32 products of about four roundings each, so at position
        # 2^11 they are as far off as f16 makes a key. Weft's are exact.
        self.tolerance = 2 * measure(rounded, self.truth) * (1 + length / 2**11)

    def _logits(self, path, cache):
        model = llama.load(path, len(self.tokens), cache)
        return llama.logits(model, self.tokens[:-1])[self.first :]

    def error_of(self, server):
        """The last tokens go through the decode path."""
        prompt, forced = self.tokens[:-DECODED], self.tokens[-DECODED:]
        request = api.request(
            prompt, DECODED, logits=True, score_prompt_from=self.first + 1, forced_token_ids=forced
        )
        return self.measure(api.logits_of(server.generate(request)), self.truth)
