// Times the CPU back end on one thread, in the shapes of a 1B model and of two mixtures of experts.
//
// usage: kernels_benchmark [Google Benchmark's flags] [INSTRUCTION_SET]

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include "base/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "benchmark/benchmark.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/memory.h"
#include "tests/kernels/ceilings.h"
#include "tests/kernels/expert_inputs.h"

namespace weft::testing {
namespace {

constexpr int64_t kWidth = 2048;
constexpr int64_t kInner = 5632;
constexpr int kHeads = 32;
constexpr int kKvHeads = 4;
constexpr int kHeadSize = 64;
constexpr int64_t kBeyondCacheBytes = 256 * kMiB;

struct MixtureShape {
  const char* name;
  int64_t width;
  int64_t inner;
  int experts;
};

constexpr MixtureShape kMixtures[] = {{"1B-A400M", 1024, 512, 32}, {"30B-A3B", 2048, 768, 128}};
constexpr int kUsed = 8;

// The set that is being timed, and its rates a second.
struct {
  std::string instruction_set;
  double byte_products = 0;
  double float_products = 0;
  double bytes = 0;
} ceiling;

template <typename Loop>
double BestRate(Loop loop) {
  double best = 0;
  for (int run = 0; run < 20; ++run) {
    const Time start = Clock::now();
    const auto work = static_cast<double>(loop());
    best = std::max(best, work / ToSeconds(Clock::now() - start));
  }
  return best;
}

bool MeasureCeilings(const std::string& set) {
  const std::map<std::string, cpu::CeilingLoops (*)()> sets = {
#if defined(__x86_64__)
    {"avx2", cpu::avx2::Ceilings},
    {"avx-vnni", cpu::avx_vnni::Ceilings},
    {"avx512-bw", cpu::avx512_bw::Ceilings},
    {"avx512", cpu::avx512::Ceilings},
#elif defined(__aarch64__)
    {"neon", cpu::neon::Ceilings},
#endif
  };
  if (!sets.contains(set) || !MakeCpuBackend({.instruction_set = set}).ok()) return false;
  const cpu::CeilingLoops loops = sets.at(set)();
  const Buffer buffer = cpu::MapHugePages(kBeyondCacheBytes).value();
  const std::span memory(buffer.get(), kBeyondCacheBytes);
  std::ranges::fill(memory, std::byte{1});
  ceiling = {set, BestRate(loops.multiply_bytes), BestRate(loops.multiply_floats),
             BestRate([&] { return loops.read(memory); })};
  benchmark::AddCustomContext(
      "ceilings",
      fmt::format("{}: {:.1f} G int8 and {:.1f} G f32 multiply-adds/s, {:.1f} GB/s", set,
                  ceiling.byte_products / 1e9, ceiling.float_products / 1e9, ceiling.bytes / 1e9));
  return true;
}

std::unique_ptr<Backend> NewBackend(bool mul_mat_q = true) {
  auto backend =
      MakeCpuBackend({.mul_mat_q = mul_mat_q, .instruction_set = ceiling.instruction_set}).value();
  backend
      ->ReserveWorkspace({.rows = 512,
                          .input_columns = kInner,
                          .heads = kHeads,
                          .kv_heads = kKvHeads,
                          .head_size = kHeadSize,
                          .experts = 128,
                          .used_experts = kUsed})
      .value();
  return backend;
}

struct Activations {
  Activations(int64_t rows, int64_t columns)
      : memory(cpu::MapMemory(rows * columns * int64_t{sizeof(float)}).value()),
        view{reinterpret_cast<float*>(memory.get()), rows, columns} {
    Random random(1);
    FillNormal(view, random);
  }

  Buffer memory;  // Aligned as a stage's is.
  Matrix view;
};

// Of each iteration.
struct Work {
  int64_t multiply_adds;
  bool in_floats;
  int64_t bytes;
};

template <typename Iteration>
void Measure(benchmark::State& state, Work work, Iteration iterate) {
  const Time start = Clock::now();
  int64_t done = 0;
  for ([[maybe_unused]] auto iteration : state) iterate(done++);
  const double rate = static_cast<double>(done) / ToSeconds(Clock::now() - start);
  const double products = rate * static_cast<double>(work.multiply_adds);
  const double bytes = rate * static_cast<double>(work.bytes);
  state.SetLabel(fmt::format(
      "{:6.1f} G/s, {:3.0f}% of the {} peak; {:5.1f} GB/s, {:3.0f}% of bandwidth", products / 1e9,
      100 * products / (work.in_floats ? ceiling.float_products : ceiling.byte_products),
      work.in_floats ? " f32" : "int8", bytes / 1e9, 100 * bytes / ceiling.bytes));
}

// Goes round enough matrices that each comes from main memory, as a model's do.
void MatMul(benchmark::State& state, TensorType type, bool mul_mat_q) {
  const int64_t tokens = state.range(0);
  const int64_t bytes = LoadedMatrixBytes(type, kInner, kWidth);
  const auto backend = NewBackend(mul_mat_q);
  Random random(2);
  const std::vector<std::byte> blocks = RandomBlocks(type, 7 * kWidth, random);
  std::vector<Weights> matrices(kBeyondCacheBytes / bytes);
  for (Weights& weights : matrices) {
    weights = LoadRepeating(*backend, {type, kInner, kWidth}, blocks).value();
  }
  const Activations input(tokens, kWidth);
  const Activations output(tokens, kInner);
  const Work work = {tokens * kInner * kWidth, !mul_mat_q || Describe(type).block_size == 1,
                     kInner * RowBytes(type, kWidth)};
  Measure(state, work, [&](int64_t i) {
    backend->MatMul({input.view}, {{Product{&matrices[i % matrices.size()], output.view}}});
  });
}

void Load(benchmark::State& state, TensorType type) {
  const auto backend = NewBackend();
  Random random(3);
  const std::vector<std::byte> blocks = RandomBlocks(type, 7 * kWidth, random);
  for ([[maybe_unused]] auto iteration : state) {
    LoadRepeating(*backend, {type, kInner, kWidth}, blocks).value();
  }
  state.SetBytesProcessed(state.iterations() * LoadedMatrixBytes(type, kInner, kWidth));
}

// The last tokens of a context, in one layer after another.
void Attention(benchmark::State& state) {
  const int64_t tokens = state.range(0);
  const int64_t context = state.range(1);
  const auto backend = NewBackend();
  std::vector<int32_t> pages(DivideRoundingUp(context, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  KvCache cache = {nullptr, kKvHeads, kHeadSize};
  const int64_t layer_bytes = std::ssize(pages) * cache.page_bytes();
  const int64_t layers = kBeyondCacheBytes / layer_bytes;
  const Buffer memory = backend->Allocate(layers * layer_bytes).value();
  Random random(4);
  const std::vector<std::byte> layer = RandomBlocks(TensorType::kF16, layer_bytes / 2, random);
  for (int64_t i = 0; i < layers; ++i) backend->Upload(layer, memory.get() + i * layer_bytes);
  const Activations queries(tokens, kWidth);
  const Activations output(tokens, kWidth);
  const Work work = {2 * kWidth * tokens * (context - (tokens - 1) / 2), true, layer_bytes};
  Measure(state, work, [&](int64_t i) {
    cache.data = memory.get() + i % layers * layer_bytes;
    const SequenceRows batch[] = {{0, tokens, context - tokens, pages}};
    backend->SetBatch(batch);
    backend->Attention(queries.view, cache, {.scale = 0.125F}, output.view);
  });
}

// With a skew, the most popular expert is chosen e^skew times as readily as the least.
void Experts(benchmark::State& state, MixtureShape shape, TensorType type) {
  const int64_t tokens = state.range(0);
  const float skew = static_cast<float>(state.range(1)) / static_cast<float>(shape.experts);
  const auto backend = NewBackend();
  Random random(5);
  const std::vector<std::byte> blocks = RandomBlocks(type, 7 * shape.width, random);
  const auto stack = [&](int64_t rows, int64_t columns) {
    return LoadRepeating(*backend, {type, rows, columns, shape.experts}, blocks).value();
  };
  const int64_t layer_bytes = 3 * shape.experts * shape.inner * RowBytes(type, shape.width);
  std::vector<ExpertWeights> layers(DivideRoundingUp(kBeyondCacheBytes, layer_bytes));
  for (ExpertWeights& layer : layers) {
    layer = {0, stack(shape.inner, shape.width), stack(shape.inner, shape.width),
             stack(shape.width, shape.inner)};
  }
  constexpr int kSteps = 61;
  HostRoutes routes = RandomRoutes(kSteps * tokens, shape.experts, kUsed, skew, random);
  const Activations input(tokens, shape.width);
  const Activations inner(tokens * kUsed, shape.inner);
  const Activations outputs(tokens * kUsed, shape.width);
  int64_t experts_read = 0;
  for (int step = 0; step < kSteps; ++step) {
    const Routes chosen = routes.view(step * tokens, tokens);
    experts_read += std::ssize(std::set(chosen.experts, chosen.experts + chosen.choices()));
  }
  const Work work = {tokens * kUsed * 3 * shape.inner * shape.width, false,
                     layer_bytes * experts_read / (kSteps * shape.experts)};
  Measure(state, work, [&](int64_t i) {
    backend->RunExperts(input.view, routes.view(i % kSteps * tokens, tokens),
                        layers[i % layers.size()], inner.view, outputs.view);
  });
}

// All of a mixture but its experts: the F32 router, Route and MixExperts.
void Routing(benchmark::State& state, MixtureShape shape) {
  const int64_t tokens = state.range(0);
  const auto backend = NewBackend();
  Random random(6);
  const Weights router =
      FileMatrix({TensorType::kF32, shape.experts, shape.width}, random).Load(*backend);
  const Activations input(tokens, shape.width);
  const Activations logits(tokens, shape.experts);
  const Activations outputs(tokens * kUsed, shape.width);
  const Activations residual(tokens, shape.width);
  HostRoutes routes(tokens, kUsed);
  std::vector<uint32_t> counts(shape.experts);
  for ([[maybe_unused]] auto iteration : state) {
    backend->MatMul({input.view}, {{Product{&router, logits.view}}});
    backend->Route(logits.view, {.used = kUsed}, routes.view(), counts.data());
    backend->MixExperts({.routes = routes.view(), .outputs = outputs.view}, residual.view);
  }
}

void Register() {
  for (const TensorType type : SupportedTypes()) {
    const std::string name(Name(type));
    benchmark::RegisterBenchmark(("MatMul/" + name).c_str(), MatMul, type, true)
        ->Arg(1)
        ->Arg(4)
        ->Arg(16)
        ->Arg(128);
    benchmark::RegisterBenchmark(("Load/" + name).c_str(), Load, type);
  }
  benchmark::RegisterBenchmark("FloatPath/Q4_K", MatMul, TensorType::kQ4_K, false)
      ->Arg(1)
      ->Arg(128);
  benchmark::RegisterBenchmark("Attention", Attention)->ArgsProduct({{1, 128}, {128, 512, 4096}});
  for (const MixtureShape& shape : kMixtures) {
    const std::string name = shape.name;
    for (const TensorType type : {TensorType::kQ4_K, TensorType::kQ6_K}) {
      benchmark::RegisterBenchmark(("Experts/" + name + "/" + std::string(Name(type))).c_str(),
                                   Experts, shape, type)
          ->ArgNames({"tokens", "skew"})
          ->ArgsProduct({{1, 16, 64, 128, 512}, {0, 5}});
    }
    benchmark::RegisterBenchmark(("Routing/" + name).c_str(), Routing, shape)->Arg(1)->Arg(512);
  }
}

}  // namespace
}  // namespace weft::testing

int main(int argc, char** argv) {
  weft::testing::Register();
  benchmark::Initialize(&argc, argv);
  const std::string set(argc > 1 ? argv[1] : weft::UsableInstructionSets().front().name);
  if (argc > 2 || !weft::testing::MeasureCeilings(set)) {
    fmt::print(stderr, "\"{}\" is no flag, and no vector instruction set of this processor\n", set);
    return 2;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
