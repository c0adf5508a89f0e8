// Attention with the heads of Llama 3 8B: 32 over 8, of size 128. Then with DeepSeek-V3's 128
// over a latent one.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/status.h"
#include "kernels/cuda/attention/paged_attention.h"
#include "tests/kernels/cuda/benchmark/reader.h"

namespace weft::cuda::benchmark {
namespace {

struct AttentionStep {
  int sequences;
  int rows;  // Of each sequence.
  int keys;  // That its last row sees.
  std::string_view target = {};
};

class AttentionBench {
 public:
  AttentionBench(Bench& bench, const Reader& pool, int heads, const KvCache& cache)
      : bench_(bench), pool_(pool), heads_(heads), cache_(cache) {}

  double Operations(const AttentionStep& step) const {
    return 1.0 * step.rows * step.keys * heads_ * (cache_.head_size + cache_.value_size());
  }
  int64_t CacheBytes(const AttentionStep& step) const { return Pages(step) * cache_.page_bytes(); }

  // Each repeat is another layer, with a cache of its own in the pool.
  double Microseconds(Path path, const AttentionStep& step, int repeats) {
    const int64_t rows = int64_t{step.sequences} * step.rows;
    PagedAttention attention(bench_.stream(), path);
    Require(attention.ReserveWorkspace({.rows = rows,
                                        .heads = heads_,
                                        .kv_heads = cache_.kv_heads,
                                        .head_size = cache_.head_size,
                                        .pages = Pages(step),
                                        .latent_size = cache_.latent_size}));
    std::vector<int32_t> pages(Pages(step));
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937(1));
    const size_t each = pages.size() / step.sequences;
    std::vector<SequenceRows> batch;
    for (int64_t i = 0; i < step.sequences; ++i) {
      batch.push_back({i * step.rows, step.rows, step.keys - step.rows,
                       std::span(pages).subspan(i * each, each)});
    }
    attention.SetBatch(batch);

    const Activations queries = bench_.RandomRows(rows, int64_t{heads_} * cache_.head_size);
    const Activations output = bench_.RandomRows(rows, int64_t{heads_} * cache_.value_size());
    const AttentionScores scores = {.scale = 1 / std::sqrt(static_cast<float>(cache_.head_size))};
    return bench_.Microseconds(repeats, [&](int i) {
      cache_.data = pool_.data() + i % (pool_.bytes() / CacheBytes(step)) * CacheBytes(step);
      attention.Attend(queries.Rows(rows), cache_, scores, output.Rows(rows));
    });
  }

 private:
  static int64_t Pages(const AttentionStep& step) {
    return int64_t{step.sequences} * DivideRoundingUp(step.keys, kPageTokens);
  }

  Bench& bench_;
  const Reader& pool_;
  const int heads_;
  KvCache cache_;
};

void MeasureLatentAttention(Bench& bench, const Reader& pool) {
  using Steps = std::vector<AttentionStep>;
  AttentionBench attention(bench, pool, bench.small() ? 4 : 128,
                           {.kv_heads = 1, .head_size = 576, .latent_size = 512});
  const Steps steps = {{1, 1, 512}, {1, 1, 32768}, {32, 1, 2048}, {1, 512, 4096}};
  for (const AttentionStep& step : bench.small() ? Steps{{1, 1, 64}} : steps) {
    const auto time = [&](size_t path) {
      return attention.Microseconds(bench.paths()[path], step, 4);
    };
    bench.Report(fmt::format("Latent attention, {} x {} tokens, {} keys, us", step.sequences,
                             step.rows, step.keys),
                 bench.OnEachPath(time));
  }
}

}  // namespace

void MeasureAttention(Bench& bench) {
  using Steps = std::vector<AttentionStep>;
  const Reader pool(bench);
  const double bandwidth = pool.BytesPerMicrosecond();
  bench.Report("Read bandwidth, GB/s", fmt::format("{:.0f}", bandwidth / 1e3));
  const int heads = bench.small() ? 4 : 32;
  AttentionBench attention(bench, pool, heads, {.kv_heads = heads / 4, .head_size = 128});

  const Steps prompts = {{1, 512, 512}, {1, 4096, 4096, "480"}, {1, 16384, 16384}};
  for (const AttentionStep& step : bench.small() ? Steps{{1, 64, 64}} : prompts) {
    const auto rate = [&](size_t path) {
      return attention.Operations(step) / attention.Microseconds(bench.paths()[path], step, 4) /
             1e6;
    };
    bench.Report(fmt::format("Causal attention, {} tokens, TFLOP/s", step.rows),
                 bench.OnEachPath(rate), step.target);
  }

  const Steps decodes = {{1, 1, 512}, {1, 1, 32768}, {32, 1, 2048, "85"}};
  for (const AttentionStep& step : bench.small() ? Steps{{2, 1, 128}} : decodes) {
    const auto share = [&](size_t path) {
      const double time = attention.Microseconds(bench.paths()[path], step, 64);
      return 100 * static_cast<double>(attention.CacheBytes(step)) / time / bandwidth;
    };
    bench.Report(
        fmt::format("Decode attention, {} x {} keys, % of bandwidth", step.sequences, step.keys),
        bench.OnEachPath(share), step.target);
  }
  MeasureLatentAttention(bench, pool);
}

}  // namespace weft::cuda::benchmark
