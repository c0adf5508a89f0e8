// DeepSeek-V3's products by heads, and a DeltaNet layer of Qwen3-Next.
#include <numeric>

#include "base/status.h"
#include "kernels/cuda/delta_net/recurrence.h"
#include "tests/kernels/cuda/benchmark/multipliers.h"

namespace weft::cuda::benchmark {
namespace {

// Each repeat is another layer, with weights or states of its own.
constexpr int kMixerLayers = 8;

void MeasureHeadProducts(Bench& bench) {
  const int heads = bench.small() ? 2 : 128;
  const std::vector<int> token_counts = bench.small() ? std::vector{3} : std::vector{1, 32, 512};
  Multipliers multipliers(bench, {.rows = token_counts.back(),
                                  .input_columns = 512,
                                  .heads = heads,
                                  .head_size = 576,
                                  .latent_size = 512});
  std::vector<std::pair<Weights, Weights>> layers;
  for (int i = 0; i < kMixerLayers; ++i) {
    layers.emplace_back(multipliers.RandomWeights({TensorType::kQ8_0, 512, 128, heads}),
                        multipliers.RandomWeights({TensorType::kQ8_0, 128, 512, heads}));
  }
  const Activations input = bench.RandomRows(token_counts.back(), int64_t{heads} * 128);
  const Activations latent = bench.RandomRows(token_counts.back(), int64_t{heads} * 512);
  const Activations output = bench.RandomRows(token_counts.back(), input.columns);
  for (const int tokens : token_counts) {
    const auto time = [&](size_t path) {
      return bench.Microseconds(kMixerLayers, [&](int i) {
        multipliers[path].MultiplyHeads(input.Rows(tokens), layers[i].first, latent.Rows(tokens));
        multipliers[path].MultiplyHeads(latent.Rows(tokens), layers[i].second, output.Rows(tokens));
      });
    };
    bench.Report(fmt::format("{} heads into a latent and out, Q8_0, {} tokens, us", heads, tokens),
                 bench.OnEachPath(time));
  }
}

void MeasureDeltaNet(Bench& bench, int sequences, int each) {
  const DeltaNetShape shape =
      bench.small() ? DeltaNetShape{1, 1, 32, 4} : DeltaNetShape{16, 32, 128, 4};
  const int64_t rows = int64_t{sequences} * each;
  const int layers = sequences == 1 ? 4 * kMixerLayers : kMixerLayers;
  const int64_t layer_bytes = sequences * shape.state_bytes();
  const Buffer states = Require(bench.stream().Allocate(layers * layer_bytes));
  const Activations taps = bench.RandomRows(shape.taps, shape.channels());
  const Activations keys = bench.RandomRows(2 * rows, int64_t{shape.key_heads} * shape.head_size);
  const Activations values = bench.RandomRows(2 * rows, keys.columns * shape.group());
  const Activations gates = bench.RandomRows(rows, shape.value_heads);
  const DeltaNetInputs inputs = {keys.Rows(rows), keys.Rows(rows).Rows(rows, rows),
                                 values.Rows(rows), gates.Rows(rows), gates.Rows(rows)};
  std::vector<int32_t> ids(sequences);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<SequenceRows> trail;
  for (const int32_t& id : ids) trail.push_back({int64_t{id} * each, each, 1, {&id, 1}});

  const auto time = [&](size_t path) {
    Recurrence recurrence(bench.stream(), bench.paths()[path]);
    Require(recurrence.ReserveWorkspace({.rows = rows, .delta_net = shape}));
    recurrence.SetTrail(trail);
    const float* vector = taps.Rows(1).data;
    return bench.Microseconds(layers, [&](int i) {
      recurrence.Run({shape, vector, vector, vector, 1e-6F, &states[i * layer_bytes]}, inputs,
                     values.Rows(rows).Rows(rows, rows));
    });
  };
  bench.Report(
      fmt::format("DeltaNet, {} heads, {} x {} tokens, us", shape.value_heads, sequences, each),
      bench.OnEachPath(time));
}

}  // namespace

void MeasureMixers(Bench& bench) {
  MeasureHeadProducts(bench);
  MeasureDeltaNet(bench, 1, 1);
  if (bench.small()) return;
  MeasureDeltaNet(bench, 32, 1);
  MeasureDeltaNet(bench, 1, 512);
}

}  // namespace weft::cuda::benchmark
