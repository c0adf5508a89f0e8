"""The K mixes and the shards that `weft quantize` writes, against llama.cpp's and loaded by it."""

import resource

import gguf
import numpy as np
import pytest

from tests.support import llama
from tests.support.program import output_of, refusal_of, run
from tests.support.tiny_model import TinyModel, add_settings, random_tokens

MIXES = ["Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K"]
MATRIX = (2, 256)
ATTENTION = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], MATRIX)
DENSE = ATTENTION | {"attn_norm": (256,), "ffn_up": MATRIX, "ffn_down": MATRIX}
EXPERTS = {
    "ffn_gate_inp": MATRIX,
    "ffn_gate_exps": (2, *MATRIX),
    "ffn_down_exps": (2, *MATRIX),
    "ffn_down_shexp": MATRIX,
}


def outline(architecture, layers, tied=False, kv_heads=2, experts=0, **settings):
    """Only names, row lengths and settings decide types, so matrices have two rows."""
    shapes = {"token_embd": MATRIX} | ({} if tied else {"output": MATRIX})
    shapes |= {
        f"blk.{i}.{role}": shape for i, layer in enumerate(layers) for role, shape in layer.items()
    }
    settings |= {
        "block_count": len(layers),
        "context_length": 64,
        "embedding_length": 256,
        "feed_forward_length": 256,
        "attention.head_count": 4,
        "attention.head_count_kv": kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "expert_count": experts,
        "expert_used_count": min(experts, 2),
        "expert_feed_forward_length": 256,
    }
    return architecture, settings, shapes


def with_rows_of(length):
    architecture, settings, shapes = outline("llama", [DENSE] * 8)
    return architecture, settings, {name: (*shape[:-1], length) for name, shape in shapes.items()}


RECURRENT = {"attn_qkv": MATRIX, "ssm_conv1d": (256, 4), "ssm_ba": MATRIX, "ssm_out": MATRIX}
LATENT = {"attn_kv_a_mqa": MATRIX, "attn_kv_b": MATRIX, "attn_v_b": (2, 2, 128)}
BIASED = {"attn_sinks": (4,), "ffn_down_exps.bias": MATRIX, "attn_v.bias": (256,)}
OUTLINES = {
    "dense": outline("llama", [DENSE] * 19),
    "tied, with few KV heads": outline("qwen3", [DENSE] * 5, tied=True, kv_heads=1),
    "70B": outline("llama", [{"attn_v": MATRIX}] * 80),
    "65B": outline("llama", [{"attn_v": MATRIX}] * 80, kv_heads=4),
    "72B": outline("qwen2", [{"attn_v": MATRIX}] * 80),
    "eight experts": outline("llama", [ATTENTION | EXPERTS] * 8, experts=8),
    "more experts": outline("qwen2moe", [DENSE] + [ATTENTION | EXPERTS] * 16, experts=9),
    "joined gates": outline("qwen3moe", [{"attn_qkv_gate": MATRIX}] * 8, experts=4),
    "rows of 96": with_rows_of(96),
    "rows of 40": with_rows_of(40),
    # llama.cpp's rules read these names in any architecture.
    "other blocks": outline(
        "qwen3moe", [RECURRENT, EXPERTS, LATENT, ATTENTION | EXPERTS | BIASED] * 4, experts=4
    ),
}


def write(path, architecture, settings, shapes, alignment=None):
    writer = gguf.GGUFWriter(path, architecture)
    add_settings(writer, settings)
    if alignment:
        writer.add_custom_alignment(alignment)
    random = np.random.default_rng(1)
    for name, shape in sorted(shapes.items()):  # So layer 10 comes before layer 2.
        suffix = "" if name.endswith(".bias") else ".weight"
        writer.add_tensor(name + suffix, random.standard_normal(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def types_of(path):
    reader = gguf.GGUFReader(path)
    types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
    return types, reader.fields["general.file_type"].contents()


def contents(*paths):
    return [(t.name, t.data.tobytes()) for path in paths for t in gguf.GGUFReader(path).tensors]


def quantize(source, output, mix, *flags):
    output_of("quantize", source, output, mix, *flags)
    return output


def shard(source, folder, limit):
    return output_of("quantize", source, folder / "m.gguf", "Q4_K_M", "--shard-size", limit).split()


def llama_logits(path):
    return llama.logits(llama.load(path, 32), random_tokens(16, 1))


def small_model():
    return TinyModel(width=256, inner=256, heads=4, head_size=64)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return small_model().write(tmp_path_factory.mktemp("source") / "f32.gguf")


@pytest.mark.parametrize("name", OUTLINES)
def test_each_mix_has_llama_cpps_types_but_for_the_first_attention_output(tmp_path, name):
    path = write(tmp_path / "in.gguf", *OUTLINES[name])
    for mix in MIXES:
        types, file_type = types_of(llama.quantize(path, tmp_path / "theirs.gguf", mix))
        if types.get("blk.0.attn_output.weight", "F16") != "F16":
            types["blk.0.attn_output.weight"] = "Q8_0"
        assert types_of(quantize(path, tmp_path / "ours.gguf", mix)) == (types, file_type), mix


@pytest.mark.parametrize("alias", ["q3_k", "Q4_K", "q5_K"])
def test_an_alias_or_more_threads_give_the_same_file(source, tmp_path, alias):
    one = quantize(source, tmp_path / "one.gguf", f"{alias}_m", "--threads", 1)
    three = quantize(source, tmp_path / "three.gguf", alias, "--threads", 3)
    assert one.read_bytes() == three.read_bytes()


def test_a_wrong_mix_lists_the_right_ones(source, tmp_path):
    error = refusal_of("quantize", source, tmp_path / "out.gguf", "Q2_K_S")
    assert "cannot write Q2_K_S" in error
    assert ", ".join(MIXES) in error


def test_requantizing_warns_and_copies_what_has_its_type(source, tmp_path):
    medium = quantize(source, tmp_path / "m.gguf", "Q4_K_M")
    assert "already quantized" in run("quantize", medium, tmp_path / "s.gguf", "Q4_K_S").stderr
    before, after = types_of(medium)[0], types_of(tmp_path / "s.gguf")[0]
    same = {name for name, _ in set(contents(medium)) & set(contents(tmp_path / "s.gguf"))}
    assert same == {name for name in before if before[name] == after[name]} != set(before)


@pytest.mark.parametrize("width", [96, 256])
def test_a_k_mix_keeps_what_would_not_shrink(tmp_path, width):
    path = TinyModel(width=width, experts=4, types=["MXFP4"]).write(tmp_path / "in.gguf")
    result = run("quantize", path, tmp_path / "k.gguf", "Q4_K_M")
    assert "already quantized" not in result.stderr and "whole blocks" not in result.stderr
    assert contents(tmp_path / "k.gguf") == contents(path)
    assert "MXFP4" not in types_of(quantize(path, tmp_path / "q8.gguf", "Q8_0"))[0].values()


def test_shards_warn_of_an_older_whole_file(source, tmp_path):
    arguments = ("quantize", source, tmp_path / "m.gguf", "Q4_K_M")
    assert "older file" not in run(*arguments, "--shard-size", 150_000).stderr
    assert "older file" not in run(*arguments).stderr
    assert "m.gguf is an older file" in run(*arguments, "--shard-size", 150_000).stderr


def test_shards_keep_to_their_limit_and_load_as_the_whole(source, tmp_path):
    whole = quantize(source, tmp_path / "whole.gguf", "Q4_K_M")
    (tmp_path / "shards").mkdir()
    paths = shard(source, tmp_path / "shards", 150_000)
    files = sorted((tmp_path / "shards").iterdir())
    assert paths == list(map(str, files))
    assert [file.name for file in files] == [f"m-0000{i}-of-00005.gguf" for i in range(1, 6)]
    assert max(file.stat().st_size for file in files) <= 150_000
    assert contents(*paths) == contents(whole)

    np.testing.assert_array_equal(llama_logits(paths[0]), llama_logits(whole))
    assert np.corrcoef(llama_logits(whole).ravel(), llama_logits(source).ravel())[0, 1] > 0.9
    flags = ("--raw", "--ignore-eos", "--temperature", 0, "-n", 8, "--ctx", 64, "the")
    assert output_of("run", "-m", paths[-1], *flags) == output_of("run", "-m", whole, *flags)


def test_a_model_within_the_limit_is_one_file(source, tmp_path):
    size = quantize(source, tmp_path / "whole.gguf", "Q4_K_M").stat().st_size
    assert shard(source, tmp_path, size) == [str(tmp_path / "m.gguf")]
    assert (tmp_path / "m.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()
    assert len(shard(source, tmp_path, size - 1)) == 2


def test_what_is_over_the_limit_has_a_shard_to_itself(source, tmp_path):
    result = run("quantize", source, tmp_path / "m", "Q4_K_M", "--shard-size", "1KB")
    assert "the metadata cannot be cut" in result.stderr
    assert "token_embd.weight cannot be cut" in result.stderr
    paths = result.stdout.split()
    assert [len(contents(path)) for path in paths] == [0] + [1] * len(contents(source))
    whole = quantize(paths[0], tmp_path / "whole.gguf", "Q4_K_M")
    np.testing.assert_array_equal(llama_logits(paths[0]), llama_logits(whole))


def test_every_shard_keeps_the_models_alignment(tmp_path):
    path = write(tmp_path / "in.gguf", *OUTLINES["dense"], alignment=256)
    paths = shard(path, tmp_path, "20KB")
    assert len(paths) > 1
    assert contents(*paths) == contents(quantize(path, tmp_path / "whole.gguf", "Q4_K_M"))


@pytest.mark.parametrize(("weight", "error"), [(np.nan, "a NaN"), (1e20, "too large for Q6_K")])
def test_a_bad_last_tensor_leaves_the_older_shards(source, tmp_path, weight, error):
    model = small_model()
    model.tensors["output.weight"][0][-1, -1] = weight
    bad = model.write(tmp_path / "bad.gguf")
    shard(source, tmp_path, 150_000)
    before = {file: (file.stat().st_ino, file.read_bytes()) for file in tmp_path.iterdir()}
    assert error in refusal_of(
        "quantize", bad, tmp_path / "m.gguf", "Q4_K", "--shard-size", 150_000
    )
    assert {file: (file.stat().st_ino, file.read_bytes()) for file in tmp_path.iterdir()} == before


def test_shards_that_cannot_all_be_made_leave_nothing(source, tmp_path):
    arguments = ("quantize", source, tmp_path / "m.gguf", "Q4_K_M", "--shard-size")

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))

    assert "Too many open files" in refusal_of(*arguments, 1, preexec_fn=few_files)
    obstacle = tmp_path / "m-00004-of-00005.gguf"
    obstacle.mkdir()
    assert "not a regular file" in refusal_of(*arguments, 150_000)
    assert list(tmp_path.iterdir()) == [obstacle]


def test_shards_do_not_replace_their_input(source, tmp_path):
    first = shard(source, tmp_path, 150_000)[0]
    arguments = (first, tmp_path / "m.gguf", "Q4_K_M", "--shard-size", 150_000)
    assert "is the input" in refusal_of("quantize", *arguments)
