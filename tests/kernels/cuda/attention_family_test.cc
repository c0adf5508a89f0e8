#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/attention_harness.h"
#include "tests/kernels/family.h"

namespace weft::testing::cuda_attention {
namespace {

MakeBackend OnPath(Path path) {
  return [path] { return Must(MakeCudaBackend(Must(cuda::DescribeGpu(0)), {path, path})); };
}

TEST(CudaForksTest, KeepTheirBitsInNarrowTiles) {
  Random random(1);
  const std::vector forks = {299, 256, 270};
  for (const Path path : AllPaths()) {
    ExpectForksToKeepTheirBits(OnPath(path), KvType::kF16, Tokens({2, 1, 64}, 300, random), forks);
  }
  const MakeBackend best = OnPath(AllPaths().back());
  ExpectForksToKeepTheirBits(best, KvType::kQ4_0, Tokens({1, 1, 80}, 300, random), forks);
  ExpectForksToKeepTheirBits(best, KvType::kQ8_0, Tokens({2, 2, 64}, 70, random), {69, 3});
}

// Sixteen beams' queries take a wide tile. Each row is compared with its own step, which is narrow.
TEST(CudaForksTest, ReadALongPromptOnceAndKeepTheirBits) {
  Random random(2);
  for (const Path path : AllPaths()) {
    Family family(OnPath(path), KvType::kF16, Tokens({2, 1, 64}, 1030, random),
                  std::vector(15, 1025));
    const Guarded together = family.Attend();
    EXPECT_EQ(family.pages_read(), 1024 / kPageTokens + 16);
    Family alone(OnPath(path), KvType::kF16, family.members()[9], {});
    EXPECT_TRUE(SameBits(together.view().Rows(9, 1), alone.Attend().view()));
  }
}

TEST(CudaQuantizedCacheTest, IsAnF16CacheOfRoundedElements) {
  Random random(3);
  for (const int size : kHeadSizes) {
    SCOPED_TRACE(size);
    const int count = size == 64 ? 2 * kSplitKeys + 9 : 140;
    ExpectQuantizedToBeRoundedHalves(OnPath(AllPaths().back()),
                                     Tokens({2, 2, size}, count, random));
  }
}

}  // namespace
}  // namespace weft::testing::cuda_attention
