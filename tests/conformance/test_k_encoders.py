"""Weft's encoders for Q2_K to Q6_K, decoded by the `gguf` package and compared with llama.cpp's."""

import ctypes
import subprocess

import gguf
import llama_cpp
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.support.program import BUILD

LEVEL_BITS = {Type.Q2_K: 2, Type.Q3_K: 3, Type.Q4_K: 4, Type.Q5_K: 5, Type.Q6_K: 6}
SHAPE = (256, 256)
WEIGHTS = {
    "normal": lambda random: random.normal(0, 0.02, SHAPE),
    "heavy tails": lambda random: random.standard_t(3, SHAPE) * 0.02,
    "uneven groups": lambda random: random.normal(0, random.lognormal(-4, 1, 16).repeat(16), SHAPE),
    "sparse": lambda random: random.normal(0, 1, SHAPE) * (random.random(SHAPE) < 0.1),
    "positive": lambda random: random.normal(1, 0.3, SHAPE),
    "negative": lambda random: random.normal(-1, 0.3, SHAPE),
    "tiny": lambda random: random.normal(0, 1e-5, SHAPE),
    "large": lambda random: random.normal(0, 1e4, SHAPE),
}

pytestmark = pytest.mark.parametrize("kind", LEVEL_BITS, ids=lambda kind: kind.name)


def through_weft(values, kind):
    command = [BUILD / "tests/kernels/codec_filter", "encode", kind.name]
    data = np.asarray(values, np.float32).tobytes()
    blocks = subprocess.run(command, input=data, capture_output=True, check=True).stdout
    with np.errstate(invalid="ignore"):
        return gguf.dequantize(np.frombuffer(blocks, np.uint8), kind).reshape(-1, 256)


def through_llama(values, kind):
    blocks = np.zeros(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    encode = llama_cpp.llama_cpp._lib.ggml_quantize_chunk
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    encode.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
    encode(kind, values.ctypes.data, blocks.ctypes.data, 0, *values.shape, None)
    return gguf.dequantize(blocks, kind)


@pytest.mark.parametrize("name", WEIGHTS)
def test_errs_less_than_llama_cpp(kind, name):
    values = WEIGHTS[name](np.random.default_rng(1)).astype(np.float32)
    ours, theirs = (np.linalg.norm(f(values, kind) - values) for f in (through_weft, through_llama))
    assert ours < theirs


def test_zeros_stay_zeros(kind):
    values = np.random.default_rng(2).standard_normal((2, 256))
    values[0] = 0
    values[1, 32:96] = 0
    decoded = through_weft(values, kind)
    assert not decoded[values == 0].any()
    assert decoded[1, :32].any()


def test_constants_and_lone_values_are_kept(kind):
    lone = np.eye(256)
    values = np.concatenate([np.full((2, 256), [[1.5], [-1.5]]), lone, -lone])
    np.testing.assert_allclose(through_weft(values, kind), values, atol=0.5 / 2 ** LEVEL_BITS[kind])


def test_every_magnitude_is_near_or_not_finite(kind):
    """`weft quantize` finds the weights that are too large by decoding them."""
    sizes = 2.0 ** np.arange(-149, 128)
    values = np.random.default_rng(3).uniform(-1, 1, (len(sizes), 256)) * sizes[:, None]
    decoded = through_weft(values, kind)
    finite = np.isfinite(decoded).all(axis=1)
    assert finite[sizes <= 2**16].all()
    # Levels are at most two sizes over their number apart, and no step is finer than f16's.
    limits = 2 * sizes / 2 ** LEVEL_BITS[kind] + 2.0**-24
    errors = np.sqrt(np.mean((decoded[finite] - values[finite]) ** 2, axis=1))
    assert (errors < limits[finite] / 2).all()


def test_a_value_that_is_not_finite_spoils_only_its_block(kind):
    values = np.random.default_rng(4).standard_normal((4, 256))
    expected = through_weft(values, kind)[3]
    values[:3, 7] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(through_weft(values, kind)[3], expected)
