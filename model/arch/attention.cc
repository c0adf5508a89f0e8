#include "model/arch/attention.h"

#include <cmath>
#include <utility>

#include "base/status.h"

namespace weft {
namespace {

HeadsSpec ReadHeads(SpecReader& reader) {
  const int count = reader.Size("attention.head_count");
  const int kv_count = reader.Size("attention.head_count_kv", count);
  const int size = ReadHeadSize(reader);
  if (count % kv_count != 0) {
    reader.Fail(InvalidArgument("{} query heads cannot share {} KV heads evenly", count, kv_count));
  }
  if (const int value_size = reader.Size("attention.value_length", size); value_size != size) {
    reader.Fail(Unimplemented("keys of size {} with values of size {} are not supported", size,
                              value_size));
  }
  return {.count = count,
          .kv_count = kv_count,
          .size = size,
          .score_scale = 1 / std::sqrt(static_cast<float>(size))};
}

LinearSpec CutLinear(SpecReader& reader, const LinearSpec& all, int64_t first, int64_t rows) {
  if (!all.bias) return {all.weight.Cut(first, rows)};
  TensorSpec column = *all.bias;
  if (Describe(column.type).block_size != 1) {
    reader.Fail(Unimplemented("tensor {} cannot be quantized", column.name));
  }
  std::swap(column.rows, column.columns);
  return {all.weight.Cut(first, rows), column.Cut(first, rows)};
}

void ReadProjections(SpecReader& reader, const AttentionTraits& traits, const std::string& block,
                     int64_t width, AttentionSpec& spec) {
  const int64_t size = spec.heads.size;
  const int64_t queries = spec.heads.count * size * (traits.gated ? 2 : 1);
  const int64_t keys = spec.heads.kv_count * size;
  const auto read = [&](const char* stem, int64_t rows) {
    return reader.Linear(block + stem, rows, width);
  };
  if (reader.Has(block + "attn_qkv.weight")) {
    const LinearSpec all = read("attn_qkv", queries + 2 * keys);
    spec.query = CutLinear(reader, all, 0, queries);
    spec.key = CutLinear(reader, all, queries, keys);
    spec.value = CutLinear(reader, all, queries + keys, keys);
  } else {
    spec.query = read("attn_q", queries);
    spec.key = read("attn_k", keys);
    spec.value = read("attn_v", keys);
  }
  if (!traits.gated) return;
  if (spec.query.bias) reader.Fail(Unimplemented("gated queries with a bias are not supported"));
  spec.gate = spec.query.weight.Cut(size, size, spec.heads.count, 2 * size);
  spec.query.weight = spec.query.weight.Cut(0, size, spec.heads.count, 2 * size);
}

}  // namespace

int ReadHeadSize(SpecReader& reader) {
  const int width = reader.Size("embedding_length");
  return reader.Size("attention.key_length", width / reader.Size("attention.head_count"));
}

MixerSpec ReadAttention(SpecReader& reader, const AttentionTraits& traits, int layer) {
  const std::string block = SpecReader::Block(layer);
  const int64_t width = reader.Size("embedding_length");
  AttentionSpec core = {ReadHeads(reader)};
  TensorSpec norm = reader.Vector(block + "attn_norm.weight", width);
  ReadProjections(reader, traits, block, width, core);

  const int64_t size = core.heads.size;
  const std::string query_norm = block + "attn_q_norm.weight";
  if (traits.query_key_norm == QueryKeyNorm::kEachHeadIfPresent
          ? reader.Has(query_norm)
          : traits.query_key_norm != QueryKeyNorm::kNone) {
    const bool all = traits.query_key_norm == QueryKeyNorm::kAllHeads;
    core.query_norm = reader.Vector(query_norm, size * (all ? core.heads.count : 1));
    core.key_norm =
        reader.Vector(block + "attn_k_norm.weight", size * (all ? core.heads.kv_count : 1));
  }
  LinearSpec output = reader.Linear(block + "attn_output", width, core.heads.count * size);
  return {std::move(norm), std::move(core), std::move(output)};
}

void AlternateWindows(SpecReader& reader, int window, int period, ModelSpec& spec) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::optional<bool> listed = reader.Listed(kPattern, layer);
    if (listed ? *listed : (layer + 1) % reader.Size(kPattern, period) != 0) {
      spec.layers[layer].mixer.heads()->window = window;
    }
  }
  if (const double base = reader.PositiveReal("rope.freq_base_swa", spec.rope.base);
      base != spec.rope.base) {
    spec.window_rope.emplace(spec.rope).base = base;
  }
}

}  // namespace weft
