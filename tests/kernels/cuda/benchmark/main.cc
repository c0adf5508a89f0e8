// Times the CUDA kernels on the first GPU, and prints rows for tools/gpu_check.sh. Each section is
// a run of its own, so that a kernel which faults costs only that section's figures.
#include <string_view>

#include "base/status.h"
#include "base/units.h"
#include "tests/kernels/cuda/benchmark/bench.h"

namespace weft::cuda::benchmark {
namespace {

// A line for each.
void ListGpus() {
  const int count = Require(CountGpus());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const Gpu gpu = Require(DescribeGpu(ordinal));
    fmt::print("{}, sm_{}, {} multiprocessors, {}\n", gpu.name, gpu.capability, gpu.multiprocessors,
               FormatBytes(gpu.total_bytes));
  }
}

int Main(const std::vector<std::string_view>& arguments) {
  const std::pair<std::string_view, void (*)(Bench&)> sections[] = {{"products", MeasureProducts},
                                                                    {"experts", MeasureExperts},
                                                                    {"attention", MeasureAttention},
                                                                    {"mixers", MeasureMixers},
                                                                    {"sampling", MeasureSampling}};
  if (arguments == std::vector<std::string_view>{"gpus"}) {
    ListGpus();
    return 0;
  }
  const bool small = arguments.size() == 2 && arguments[1] == "--small";
  for (const auto& [name, measure] : sections) {
    if ((arguments.size() != 1 && !small) || arguments[0] != name) continue;
    Bench bench(small);
    measure(bench);
    return 0;
  }
  fmt::print(stderr, "usage: cuda_benchmark gpus, or cuda_benchmark SECTION [--small]\nsections:");
  for (const auto& [name, measure] : sections) fmt::print(stderr, " {}", name);
  fmt::print(stderr, "\n");
  return 2;
}

}  // namespace
}  // namespace weft::cuda::benchmark

int main(int count, char** arguments) {
  return weft::cuda::benchmark::Main({arguments + 1, arguments + count});
}
