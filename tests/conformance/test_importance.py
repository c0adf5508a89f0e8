"""`weft quantize` rounds with most care the weights that the stream's large channels multiply."""

import gguf
import numpy as np
import pytest

from tests.support import llama
from tests.support.program import output_of
from tests.support.tiny_model import TinyModel

WIDTH = 768  # So that the converter's pieces start inside rows.
LARGE = [3, 300, 301, 500, 767]
READERS = ["attn_q", "attn_k", "attn_v", "ffn_gate_exps", "ffn_up_exps", "ffn_up_shexp"]


def trained():
    """As training leaves a model whose channels `LARGE` are far above the rest, in layer 1."""
    model = TinyModel(width=WIDTH, inner=256, heads=4, head_size=64, experts=3, shared_inner=256)
    model.tensors["blk.1.attn_v.weight"][0][:, LARGE] /= 6
    return model


def errors_of(model, path):
    """Each tensor's mean squared error in each column."""
    errors = {}
    for tensor in gguf.GGUFReader(path).tensors:
        misses = gguf.dequantize(tensor.data, tensor.tensor_type) - model.get(tensor.name)
        errors[tensor.name] = np.square(misses).reshape(-1, misses.shape[-1]).mean(axis=0)
    return errors


def through_weft(model, folder, mix="Q4_K_S"):
    output_of("quantize", model.write(folder / "in.gguf"), folder / "ours.gguf", mix)
    return errors_of(model, folder / "ours.gguf")


def share_of(errors, columns):
    return errors[columns].mean() / errors.mean()


# Q6_K has no minimums, so it cannot move a level to a weight that is near zero.
@pytest.mark.parametrize(("mix", "bound"), [("Q4_K_S", 0.5), ("Q5_K_S", 0.5), ("Q6_K", 0.8)])
def test_products_err_less_than_with_llama_cpps_file(tmp_path, mix, bound):
    model = trained()
    ours = through_weft(model, tmp_path, mix)
    theirs = errors_of(model, llama.quantize(tmp_path / "in.gguf", tmp_path / "theirs.gguf", mix))
    inputs = np.ones(WIDTH)
    inputs[LARGE] = 30
    for name in (f"blk.1.{reader}.weight" for reader in READERS):
        assert ours[name] @ inputs**2 < bound * theirs[name] @ inputs**2, name
        assert ours[name].mean() < 1.2 * theirs[name].mean(), name


def test_other_layers_and_the_writers_of_the_stream_favour_no_column(tmp_path):
    errors = through_weft(trained(), tmp_path)
    assert share_of(errors["blk.0.attn_q.weight"], LARGE) > 0.8
    assert share_of(errors["blk.1.attn_output.weight"], [3]) > 0.8


@pytest.mark.parametrize("norm", ["ffn_norm", "post_attention_norm"])
def test_a_large_gain_counts_in_the_matrices_after_its_norm(tmp_path, norm):
    model = trained()
    gains = model.tensors.pop("blk.0.ffn_norm.weight")[0]
    gains[LARGE] = -100
    model.set(f"blk.0.{norm}.weight", gains)
    errors = through_weft(model, tmp_path)
    assert share_of(errors["blk.0.ffn_up_exps.weight"], LARGE) < 0.4
    assert share_of(errors["blk.0.attn_q.weight"], LARGE) > 0.8


@pytest.mark.parametrize("source", ["attn_v", "attn_norm"])
@pytest.mark.parametrize("columns", [slice(None), slice(0, None, 7)], ids=["all", "some"])
@pytest.mark.parametrize("factor", [0, 1e4])
def test_extreme_evidence_does_little_harm(tmp_path, source, columns, factor):
    model = trained()
    usual = through_weft(model, tmp_path)["blk.0.attn_q.weight"].mean()
    model.tensors[f"blk.0.{source}.weight"][0][..., columns] *= factor
    assert through_weft(model, tmp_path)["blk.0.attn_q.weight"].mean() < 1.6 * usual
