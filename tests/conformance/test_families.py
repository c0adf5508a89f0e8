"""The families beyond Llama's blocks against llama.cpp, on tiny seeded models.

At a near tie in routing, any rounding may choose another expert and so change a whole row. Models
with experts are therefore judged by their median row.
"""

import numpy as np
import pytest

from tests.support.oracle import Oracle, distance, median_distance
from tests.support.program import refusal_of
from tests.support.tiny_families import FAMILIES, deepseek2, gemma2, gemma3, glm4moe, hybrid, phi3

QUANTIZED = ["Q8_0", "Q5_1", "F16", "Q4_0"]
VARIANTS = {
    "gemma2, 27B's depth": lambda: gemma2(layers=46, width=32, inner=32, heads=4),
    "gemma3, listed windows": lambda: gemma3(
        layers=3, settings={"attention.sliding_window_pattern": [False, True, True]}
    ),
    "glm4moe, Air": lambda: glm4moe(head_norms=False),
    "glm4moe, joined": lambda: glm4moe(joined=True),
    "deepseek2, one attn_kv_b": lambda: deepseek2(version=2),
    "deepseek2, one quantized attn_kv_b": lambda: deepseek2(version=2, types=QUANTIZED),
    "deepseek2, real latent": lambda: deepseek2(rank=512, rotated=64, layers=2),
    "qwen3next, first files": lambda: hybrid("qwen3next", ["ssm_in", "ssm_ba"]),
    "qwen35, joined": lambda: hybrid("qwen35", ["attn_qkv_gate", "ssm_beta_alpha"]),
    "qwen35moe, joined": lambda: hybrid("qwen35moe", ["ffn_gate_up_exps"]),
}


def oracle_of(model, folder, **options):
    return Oracle(model, folder, measure=median_distance if model.experts else distance, **options)


def check(processes, oracle, *flags):
    assert oracle.error_of(processes.serve(oracle.path, *flags)) < oracle.tolerance


@pytest.mark.parametrize("types", [["F32"], QUANTIZED], ids=["f32", "quantized"])
@pytest.mark.parametrize("name", FAMILIES)
def test_matches_llama_cpp(processes, tmp_path, name, types):
    check(processes, oracle_of(FAMILIES[name](types=types), tmp_path))


@pytest.mark.parametrize("name", FAMILIES)
def test_matches_at_late_positions(processes, tmp_path, name):
    model = FAMILIES[name](heads=2, kv_heads=1, width=32, inner=32, context=8192)
    check(processes, oracle_of(model, tmp_path, length=4200, first=4100))


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_llama_cpp(processes, tmp_path, name):
    check(processes, oracle_of(VARIANTS[name](), tmp_path))


@pytest.mark.parametrize("name", ["gemma2", "gpt-oss", "deepseek2", "qwen3next"])
def test_reference_device_matches(processes, tmp_path, name):
    oracle = oracle_of(FAMILIES[name](), tmp_path, length=150)
    server = processes.expect(oracle.path, 1)
    processes.join(server.address, "plain", "--device", "reference")
    assert oracle.error_of(server.ready()) < oracle.tolerance


def test_phi3_takes_its_short_factors_for_a_short_context(processes, tmp_path):
    oracle = oracle_of(phi3(), tmp_path, length=200)
    check(processes, oracle, "--ctx", 256)
    assert oracle.error_of(processes.serve(oracle.path, "--ctx", 257)) > 10 * oracle.tolerance


def test_deepseek2_guesses_its_routing_from_a_block_that_runs(processes, tmp_path):
    model = deepseek2()
    oracle = oracle_of(model, tmp_path)
    model.settings |= {"expert_gating_func": None, "block_count": 4, "nextn_predict_layers": 1}
    server = processes.serve(model.write(tmp_path / "unsaid.gguf"), workers=1)
    assert oracle.error_of(server) < oracle.tolerance


@pytest.mark.parametrize(
    ("version", "spares"), [(2, ["attn_k_b", "attn_v_b"]), (3, ["attn_kv_b"])], ids=["old", "new"]
)
def test_deepseek2_with_all_three_tensors_follows_its_keys(processes, tmp_path, version, spares):
    model = deepseek2(version=version)
    oracle = oracle_of(model, tmp_path)
    for name in spares:
        model.set(f"blk.1.{name}.weight", np.ones((4, 32), np.float32))
    server = processes.serve(model.write(tmp_path / "three.gguf"), workers=1)
    assert oracle.error_of(server) < oracle.tolerance


def setting(key, value):
    return lambda model: model.settings.update({key: value})


def zeroed(name):
    return lambda model: model.set(name, np.zeros_like(model.get(name)))


MISTAKES = {
    "window one too wide": ("gemma2", setting("attention.sliding_window", 101)),
    "no cap on scores": ("gemma2", setting("attn_logit_softcapping", 0.0)),
    "one RoPE base": ("gemma3", setting("rope.freq_base_swa", 1e6)),
    "softmax routing": ("glm4moe", setting("expert_gating_func", 1)),
    "no routing bias": ("glm4moe", zeroed("blk.1.exp_probs_b.bias")),
    "YaRN from part of a pair": ("gpt-oss", setting("rope.scaling.yarn_truncate", value=False)),
    "no sinks": ("gpt-oss", zeroed("blk.1.attn_sinks.weight")),
    "no expert bias": ("gpt-oss", zeroed("blk.1.ffn_down_exps.bias")),
    "no groups": ("deepseek2", setting("expert_group_count", None)),
    "plain YaRN": ("deepseek2", setting("rope.scaling.yarn_log_multiplier", None)),
    "no forgetting": ("qwen35", zeroed("blk.1.ssm_a")),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_tolerance_catches(processes, tmp_path, mistake):
    name, fault = MISTAKES[mistake]
    model = FAMILIES[name]()
    oracle = oracle_of(model, tmp_path)
    fault(model)
    wrong = processes.serve(model.write(tmp_path / "wrong.gguf"), workers=1)
    assert oracle.error_of(wrong) > 5 * oracle.tolerance


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gemma3", {"attention.sliding_window_pattern": [True]}, "no entry for layer 1"),
        ("gpt-oss", {"attention.sliding_window": None}, "gpt-oss.attention.sliding_window"),
        ("glm4moe", {"expert_gating_func": 4}, "expert_gating_func 4"),
        ("deepseek2", {"expert_group_count": 5}, "from 2 of 5 groups"),
        ("deepseek2", {"nextn_predict_layers": 3}, "nextn_predict_layers is 3, of 3"),
        ("deepseek2", {"attention.temperature_scale": 0.1}, "temperature_scale"),
        ("qwen35", {"ssm.group_count": 4}, "4 key heads and 6 value heads"),
    ],
)
def test_refuses_by_name(tmp_path, name, settings, message):
    path = FAMILIES[name](settings=settings).write(tmp_path / "model.gguf")
    assert message in refusal_of("run", "-m", path, "--log-level", "error", "hello")
