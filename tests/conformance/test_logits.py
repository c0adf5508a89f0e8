"""Each architecture against llama.cpp, on tiny seeded models.

At a near tie in routing, any rounding may choose another expert and so change a whole row. Models
are therefore compared twice: on all rows with routers that have no near ties, and on the median row
with random routers.
"""

import numpy as np
import pytest

from tests.support.oracle import Oracle, median_distance
from tests.support.program import output_of, refusal_of
from tests.support.tiny_families import YARN
from tests.support.tiny_model import ALL_TYPES, CODEBOOK_TYPES, TinyModel

MODELS = {
    "llama": {},
    "llama, tied": {"tied": True},
    "llama, ungrouped": {"kv_heads": 6},
    "llama, other base": {"settings": {"rope.freq_base": 500000.0}},
    "llama, linear": {"settings": {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0}},
    "llama, yarn": {"settings": YARN},
    "qwen2": {"architecture": "qwen2"},
    "qwen2, yarn": {"architecture": "qwen2", "settings": YARN},
    "qwen3": {"architecture": "qwen3", "head_size": 32, "tied": True},
    "rows of 32": {"width": 32, "inner": 32, "heads": 2, "types": ["Q4_0", "Q5_1"]},
    "rows of 896": {"width": 896, "inner": 96, "types": ["Q4_1", "Q5_0", "Q8_0"]},
    "every type": {"width": 256, "inner": 768, "heads": 4, "head_size": 64, "types": ALL_TYPES},
    "codebooks": {"width": 256, "inner": 512, "heads": 4, "head_size": 64, "types": CODEBOOK_TYPES},
    "granite": {"architecture": "granite"},
}
# The first qwen2moe files have only feed_forward_length: of the shared expert, and of all the used.
NO_EXPERT_SIZES = {
    "feed_forward_length": 384,
    "expert_feed_forward_length": None,
    "expert_shared_feed_forward_length": None,
}
MIXTURES = {
    "mixtral": {"experts": 8, "used": 2},
    "qwen2moe": {"architecture": "qwen2moe", "shared_inner": 64},
    "qwen2moe, old": {"architecture": "qwen2moe", "shared_inner": 384, "settings": NO_EXPERT_SIZES},
    "qwen3moe": {"architecture": "qwen3moe", "head_size": 32},
    "granitemoe": {"architecture": "granitemoe", "tied": True},
    "granitemoe, shared": {"architecture": "granitemoe", "shared_inner": 160},
    "olmoe": {"architecture": "olmoe", "kv_heads": 6},
    "every type": MODELS["every type"] | {"architecture": "qwen2moe", "inner": 256, "layers": 3},
    "codebooks": MODELS["codebooks"] | {"architecture": "qwen3moe", "inner": 256},
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_llama_cpp(processes, tmp_path, name):
    oracle = Oracle(TinyModel(**MODELS[name]), tmp_path)
    assert oracle.error_of(processes.serve(oracle.path)) < oracle.tolerance


@pytest.mark.parametrize("name", MIXTURES)
def test_mixture_matches_llama_cpp(processes, tmp_path, name):
    oracle = Oracle(TinyModel(**MIXTURES[name]).route_clearly(), tmp_path)
    assert oracle.error_of(processes.serve(oracle.path)) < oracle.tolerance


@pytest.mark.parametrize("name", ["qwen2moe", "qwen3moe"])
def test_random_routers_match_on_the_median_row(processes, tmp_path, name):
    oracle = Oracle(TinyModel(**MIXTURES[name]), tmp_path, measure=median_distance)
    assert oracle.error_of(processes.serve(oracle.path)) < oracle.tolerance


@pytest.mark.parametrize("name", ["every type", "codebooks"])
def test_float_path_matches_to_the_rounding_of_the_cache(processes, tmp_path, name):
    oracle = Oracle(TinyModel(**MODELS[name]), tmp_path, float_weights=True)
    assert oracle.error_of(processes.serve(oracle.path, "--no-mul-mat-q")) < oracle.tolerance


def test_reference_device_matches(processes, tmp_path):
    oracle = Oracle(TinyModel(architecture="qwen3"), tmp_path)
    server = processes.expect(oracle.path, 1)
    processes.join(server.address, "plain", "--device", "reference")
    assert oracle.error_of(server.ready()) < oracle.tolerance


@pytest.mark.parametrize(
    "options",
    [
        MODELS["every type"] | {"inner": 256},
        {"architecture": "qwen2", "width": 384, "kv_heads": 2, "head_size": 64, "types": ["F16"]},
        {"architecture": "qwen3", "heads": 2, "head_size": 96, "types": ["F16"], "settings": YARN},
        MODELS["codebooks"] | {"inner": 256},
    ],
    ids=["every type", "qwen2", "qwen3", "codebooks"],
)
def test_emulated_gpu_matches(emulated, tmp_path, options):
    """In a layer, llama.cpp here rounds two operands to f16: keys and values. A GPU also rounds
    seven matrices, four inputs, queries and attention's weights. Independent errors add in squares.
    """
    oracle = Oracle(TinyModel(**options), tmp_path, length=70, float_weights=True)
    server = emulated.serve(oracle.path, "--device", "cuda", "--ctx", 128, workers=1)
    assert oracle.error_of(server) < oracle.tolerance * np.sqrt(15 / 2)


def test_llama_3_rope_factors_at_late_positions(processes, tmp_path):
    paths, oracles = [], []
    for divisors in (None, [1, 1, 1, 1.5, 3, 8, 8, 8]):
        model = TinyModel(heads=2, kv_heads=1, width=32, context=16384)
        if divisors:
            model.set("rope_freqs.weight", divisors)
        folder = tmp_path / str(len(paths))
        folder.mkdir()
        oracles.append(Oracle(model, folder, length=8400, first=8200))
        paths.append(oracles[-1].path)
    plain, scaled = (processes.serve(path) for path in paths)
    assert oracles[0].error_of(plain) < oracles[0].tolerance < oracles[0].error_of(scaled)
    assert oracles[1].error_of(scaled) < oracles[1].tolerance < oracles[1].error_of(plain)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama, linear", ["--rope-scale", 2]),
        ("llama, yarn", ["--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 128]),
    ],
)
def test_rope_flags_stand_in_for_the_file(processes, tmp_path, name, flags):
    oracle = Oracle(TinyModel(**MODELS[name]), tmp_path)
    unscaled = TinyModel().write(tmp_path / "unscaled.gguf")
    assert oracle.error_of(processes.serve(unscaled, *flags)) < oracle.tolerance
    assert (
        oracle.error_of(processes.serve(oracle.path, "--rope-scaling", "none")) > oracle.tolerance
    )


def pair_halves(model, name):
    heads = model.get(name).reshape(-1, 2, model.head_size // 2, model.width)
    model.set(name, heads.swapaxes(1, 2).reshape(-1, model.width))


def swap_heads(model, name):
    model.set(name, np.roll(model.get(name), model.head_size, axis=0))


@pytest.mark.parametrize(("fault", "roles"), [(pair_halves, "qk"), (swap_heads, "kv")])
def test_tolerance_catches_wrong_maths_in_one_layer(processes, tmp_path, fault, roles):
    """Reordered weights make right code compute what a wrong RoPE style or head mapping would."""
    model = TinyModel()
    oracle = Oracle(model, tmp_path)
    for role in roles:
        fault(model, f"blk.1.attn_{role}.weight")
    wrong = processes.serve(model.write(tmp_path / "wrong.gguf"))
    assert oracle.error_of(wrong) > 10 * oracle.tolerance


def setting(key, value):
    return lambda model: setattr(model, "settings", {key: value})


def level_shared_gate(model):
    model.set("blk.1.ffn_gate_inp_shexp.weight", np.zeros(model.width))


def drop_shared_expert(model):
    model.set("blk.1.ffn_down_shexp.weight", np.zeros((model.width, model.shared_inner)))


MISTAKES = {
    "not renormalized": ("qwen3moe", setting("expert_weights_norm", value=False)),
    "renormalized": ("olmoe", setting("expert_weights_norm", value=True)),
    "an expert too few": ("mixtral", setting("expert_used_count", 1)),
    "shared gate": ("qwen2moe", level_shared_gate),
    "shared expert": ("granitemoe, shared", drop_shared_expert),
    "embedding scale": ("granitemoe", setting("embedding_scale", None)),
    "residual scale": ("granitemoe", setting("residual_scale", None)),
    "attention scale": ("granitemoe", setting("attention.scale", None)),
    "logit scale": ("granitemoe", setting("logit_scale", 1.0)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_tolerance_catches_a_mistaken_mixture(processes, tmp_path, mistake):
    name, fault = MISTAKES[mistake]
    model = TinyModel(**MIXTURES[name]).route_clearly()
    oracle = Oracle(model, tmp_path, length=40)
    fault(model)
    wrong = processes.serve(model.write(tmp_path / "wrong.gguf"), workers=1)
    assert oracle.error_of(wrong) > 10 * oracle.tolerance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, 'architecture "mamba"'),
        ({"settings": {"rope.scaling.type": "longrope"}}, 'RoPE scaling "longrope"'),
        ({"settings": {"expert_count": 8}}, "llama.expert_used_count"),
        ({"architecture": "qwen3", "experts": 8}, "this architecture has no experts"),
        ({"architecture": "olmoe", "settings": {"expert_count": 0}}, "expert_count is 0"),
        ({"experts": 2}, "expert_used_count is 3, but there are only 2"),
        ({"experts": 4, "used": 0}, "expert_used_count is 0"),
        ({"experts": 4, "settings": {"expert_count": 5}}, "ffn_gate_inp.weight has 4 rows"),
        ({"experts": 4, "settings": {"expert_feed_forward_length": 64}}, "4 matrices of 128 rows"),
        ({"experts": 4, "settings": {"expert_gating_func": 2}}, "expert_gating_func 2"),
        ({"experts": 4, "settings": {"expert_weights_scale": 2.5}}, "expert_weights_scale 2.5"),
        ({"experts": 4, "settings": {"expert_group_count": 2}}, "expert_group_count 2"),
        ({"experts": 4, "shared_inner": 32}, "ffn_gate_shexp.weight has no role"),
        ({"architecture": "granite", "settings": {"logit_scale": 0.0}}, "logit_scale is 0"),
        ({"architecture": "granite", "settings": {"rope.scaling.finetuned": False}}, "RoPE"),
        ({"settings": {"block_count": 3}}, "blk.2.attn_norm.weight is missing"),
        ({"settings": {"block_count": 1}}, "blk.1.attn_q.weight has no role"),
        ({"settings": {"feed_forward_length": 64}}, "blk.0.ffn_gate.weight has 128 rows"),
        ({"settings": {"attention.head_count": 0}}, "head_count is 0"),
        ({"settings": {"attention.causal": False}}, "attention.causal is false"),
        ({"kv_heads": 4}, "6 query heads cannot share 4"),
        ({"head_size": 12}, "12"),
        ({"width": 256, "inner": 256, "heads": 16, "types": ["TQ2_0"]}, "type TQ2_0"),
    ],
)
def test_refuses_by_name(tmp_path, options, message):
    path = TinyModel(**options).write(tmp_path / "model.gguf")
    assert message in refusal_of("run", "-m", path, "--log-level", "error", "hello")


def test_qwen2_may_lack_its_biases(tmp_path):
    model = TinyModel("qwen2")
    biases = [name for name in model.tensors if name.endswith(".bias")]
    assert biases
    for name in biases:
        model.set(name, 0 * model.get(name))
    flags = ("--temperature", 0, "-n", 16, "--ignore-eos", "hello")
    expected = output_of("run", "-m", model.write(tmp_path / "zeros.gguf"), *flags)
    for name in biases:
        del model.tensors[name]
    assert output_of("run", "-m", model.write(tmp_path / "none.gguf"), *flags) == expected


def test_refuses_rotated_weights(tmp_path):
    model = TinyModel(settings={"xxxxxxxx.version": 1})
    path = model.write(tmp_path / "model.gguf")
    path.write_bytes(path.read_bytes().replace(b"llama.xxxxxxxx.", b"prism.hadamard."))
    assert "stored rotated" in refusal_of("run", "-m", path, "hello")


def test_refuses_a_tensor_for_each_expert(tmp_path):
    model = TinyModel(experts=4)
    model.tensors["blk.0.ffn_gate.0.weight"] = model.tensors.pop("blk.0.ffn_gate_exps.weight")
    refusal = refusal_of("run", "-m", model.write(tmp_path / "model.gguf"), "hello")
    assert "a tensor for each expert" in refusal
