#pragma once

#include <cstdint>
#include <vector>

#include "base/units.h"
#include "model/spec.h"

namespace weft::testing {

// A model whose layers weigh the given numbers of MiB, and whose cache takes 1 KiB for a token in a
// layer. Its head and its activations are small.
inline ModelSpec SizedSpec(const std::vector<int64_t>& mebibytes) {
  ModelSpec spec = {.width = 64, .vocabulary = 100, .max_context = 4096};
  for (const int64_t size : mebibytes) {
    LayerSpec& layer = spec.layers.emplace_back();
    layer.feed_forward.dense.emplace().gate = {.rows = size * kMiB / (4 * 8192), .columns = 8192};
    layer.mixer.core = AttentionSpec{
        .heads = {.kv_count = 2, .size = 128}, .key = {{.rows = 256}}, .value = {{.rows = 256}}};
  }
  return spec;
}

// By default, Qwen3-30B-A3B.
struct ExpertShape {
  int layers = 48;
  int width = 2048;
  int inner = 768;
  int heads = 32;
  int kv_heads = 4;
  int experts = 128;
  int used = 8;
  int vocabulary = 151936;
};

inline constexpr ExpertShape kQwen235B = {.layers = 94, .width = 4096, .inner = 1536, .heads = 64};
inline constexpr ExpertShape kGranite1B = {24, 1024, 512, 8, 4, 32, 8, 49155};

// In Q4_K_M's types: every other layer's values and down projections are Q6_K.
inline ModelSpec ExpertSpec(const ExpertShape& shape) {
  using enum TensorType;
  const int64_t queries = int64_t{128} * shape.heads;
  const int64_t keys = int64_t{128} * shape.kv_heads;
  ModelSpec spec = {.width = shape.width, .vocabulary = shape.vocabulary, .max_context = 40960};
  spec.head.output = {"", kQ6_K, shape.vocabulary, shape.width};
  for (int i = 0; i < shape.layers; ++i) {
    const TensorType wider = i % 2 == 0 ? kQ4_K : kQ6_K;
    auto& [mixer, feed_forward] = spec.layers.emplace_back();
    mixer.core = AttentionSpec{.heads = {shape.heads, shape.kv_heads, 128},
                               .query = {{"", kQ4_K, queries, shape.width}},
                               .key = {{"", kQ4_K, keys, shape.width}},
                               .value = {{"", wider, keys, shape.width}}};
    mixer.output.weight = {"", kQ4_K, shape.width, queries};
    ExpertsSpec& experts = feed_forward.experts.emplace(ExpertsSpec{shape.experts, shape.used});
    experts.router.weight = {"", kF32, shape.experts, shape.width};
    experts.stacks.gate =
        experts.stacks.up = {"", kQ4_K, shape.inner, shape.width, 0, shape.experts};
    experts.stacks.down.weight = {"", wider, shape.width, shape.inner, 0, shape.experts};
  }
  return spec;
}

}  // namespace weft::testing
