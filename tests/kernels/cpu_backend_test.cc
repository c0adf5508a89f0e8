#include <sys/mman.h>
#include <unistd.h>

#include "base/units.h"
#include "tests/kernels/harness.h"

namespace weft::testing::cpu_backend {
namespace {

int64_t ResidentBytes(std::byte* data, int64_t bytes) {
  const int64_t page_bytes = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(DivideRoundingUp(bytes, page_bytes));
  EXPECT_EQ(mincore(data, bytes, pages.data()), 0);
  return page_bytes * std::count_if(pages.begin(), pages.end(), [](int page) { return page & 1; });
}

TEST(CpuBackendTest, DecodesTheTypesThatAreCalledSupported) {
  for (const TensorTypeInfo& info : TensorTypes()) {
    EXPECT_EQ(CanDecode(info.type), info.supported) << info.name;
  }
}

TEST(CpuBackendTest, RefusesWhatItCannotRun) {
  EXPECT_ERROR(MakeCpuBackend({.threads = 0}), "0 threads");
  EXPECT_ERROR(MakeCpuBackend({.instruction_set = "mmx"}), "no instruction set \"mmx\": it has ");
  const auto backend = Must(MakeCpuBackend({}));
  EXPECT_ERROR(backend->ReserveWorkspace({1, 32, 1, 1, 100}), "head size 100");
  EXPECT_ERROR(backend->ReserveWorkspace({1, 32, 1, 1, 584}), "head size 584");
  EXPECT_ERROR(backend->ReserveWorkspace({.delta_net = {1, 1, 24, 4}}),
               "DeltaNet kernel for head size 24");
  EXPECT_ERROR(backend->Allocate(int64_t{1} << 60), "cannot allocate");
  const std::byte zero[1] = {};
  EXPECT_ERROR(LoadRepeating(*backend, {Must(TensorTypeFromName("Q8_1")), 1, 32}, zero), "Q8_1");
  EXPECT_ERROR(LoadRepeating(*backend, {TensorType::kQ4_K, 1, 96}, zero), "96 columns");
  EXPECT_ERROR(LoadRepeating(*backend, {TensorType::kF32, 1, 32, 0}, zero), "0 matrices");
}

TEST(CpuBackendTest, ReportsAFailedReadAndReadsNothingBeyondTheMatrix) {
  const WeightShape shape = {TensorType::kQ8_0, 1001, 2048, 3};
  const int64_t bytes = shape.matrices * shape.rows * RowBytes(shape.type, shape.columns);
  for (const bool mul_mat_q : {true, false}) {
    const auto source = [&](int64_t offset, std::span<std::byte> into) {
      EXPECT_LE(offset + std::ssize(into), bytes);
      return offset + std::ssize(into) == bytes ? DataLoss("the end is missing") : absl::OkStatus();
    };
    EXPECT_ERROR(Cpu({.threads = 3, .mul_mat_q = mul_mat_q})->LoadWeights(shape, source),
                 "the end is missing");
  }
}

TEST(CpuBackendTest, KeepsItsWorkspaceWithinThePlannersBound) {
  for (const int threads : {1, 2, 24}) {
    for (const int64_t rows : {1, 128, 4096}) {
      for (const int64_t columns : {32, 53248}) {
        EXPECT_LE(Must(Must(MakeCpuBackend({.threads = threads}))
                           ->ReserveWorkspace({rows, columns, 128, 1, 256})),
                  4 * rows * columns + (4 + threads) * kMiB);
      }
    }
  }
}

// With no heads, as an expert worker asks for it.
TEST(CpuBackendTest, KeepsTheExpertsWorkspaceWithinThePlannersBound) {
  for (const int64_t rows : {1, 128, 4096}) {
    for (const int64_t columns : {32, 14336}) {
      const WorkspaceShape shape = {
          .rows = rows, .input_columns = columns, .experts = 128, .used_experts = 8};
      const int64_t wave_rows = std::min<int64_t>(8 * rows, 512);
      EXPECT_LE(Must(Must(MakeCpuBackend({.threads = 24}))->ReserveWorkspace(shape)),
                9 * (rows + wave_rows) * columns + 4 * (8 * rows) + 16 * kKiB);
    }
  }
}

TEST(CpuBackendTest, AllocatesZeroesThatCostNothingUntilUsed) {
  const auto backend = Cpu();
  const Buffer buffer = Must(backend->Allocate(64 * kMiB));
  EXPECT_EQ(ResidentBytes(buffer.get(), 64 * kMiB), 0);
  const std::byte sent[] = {std::byte{1}, std::byte{2}};
  std::byte received[3] = {std::byte{9}, std::byte{9}, std::byte{9}};
  backend->Upload(sent, buffer.get() + kMiB);
  EXPECT_OK(backend->Download(buffer.get() + kMiB, received));
  EXPECT_THAT(received, ::testing::ElementsAre(sent[0], sent[1], std::byte{0}));
  EXPECT_OK(backend->Allocate(0));
}

}  // namespace
}  // namespace weft::testing::cpu_backend
