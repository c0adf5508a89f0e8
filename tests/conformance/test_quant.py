"""Weft's tensor codecs against the `gguf` package, bit for bit."""

import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.support.program import BUILD, SOURCE
from tests.support.tiny_model import CODEBOOK_TYPES

ENCODED = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
DECODED = [*ENCODED, "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", *CODEBOOK_TYPES]


def convert(direction, name, data):
    command = [BUILD / "tests/kernels/codec_filter", direction, name]
    output = subprocess.run(command, input=data.tobytes(), capture_output=True, check=True).stdout
    return np.frombuffer(output, np.uint8)


@pytest.mark.parametrize("name", DECODED)
def test_decodes_random_blocks(name):
    kind = gguf.GGMLQuantizationType[name]
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(1).integers(0, 256, (2**20 // size, block_bytes), np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.dequantize(blocks, kind)
    actual = convert("decode", name, blocks).view(np.float32).reshape(expected.shape)

    finite = np.isfinite(expected)
    assert finite.mean() > 0.9
    np.testing.assert_array_equal(actual.view(np.uint32)[finite], expected.view(np.uint32)[finite])
    np.testing.assert_array_equal(actual[~finite], expected[~finite])


def test_the_codebooks_are_what_their_script_writes():
    written = subprocess.check_output(
        [sys.executable, SOURCE / "tools/write_codebooks.py"], text=True
    )
    assert written == (SOURCE / "kernels/quant/codebooks.h").read_text()


def rows_to_encode():
    random = np.random.default_rng(2)
    normal = random.standard_normal((4096, 32))
    ties = random.integers(-254, 255, (512, 32)) / 2
    ties[:, 0] = 127
    return np.concatenate(
        [
            normal * 10.0 ** random.uniform(-10, 4, (4096, 1)),
            normal[:512] + 10,
            normal[:512] ** 5,
            ties,
            random.integers(-16, 17, (512, 32)) / 2,  # Extremes of both signs in one block.
            np.full((3, 32), [[0], [1.5], [-1.5]]),
        ]
    ).astype(np.float32)


@pytest.mark.parametrize("name", ENCODED)
def test_encodes_to_the_same_bytes(name):
    rows = rows_to_encode()
    expected = gguf.quantize(rows, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(convert("encode", name, rows), expected.view(np.uint8).ravel())


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_encodes_values_out_of_range(name):
    row = np.array([[np.inf, -np.inf, np.nan, 65520, -3.4e38, 1e-45, -0.0]], np.float32)
    with np.errstate(over="ignore"):
        expected = gguf.quantize(row, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(convert("encode", name, row), expected.view(np.uint8).ravel())
