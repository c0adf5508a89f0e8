#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/contract/rig.h"
#include "tests/kernels/cuda/harness.h"

namespace weft::testing::contract {

// With one multiprocessor, blocks are large and few sequences are split. With many, the opposite.
Subject UnderTest() {
  const auto with = [](cuda::Path path, int multiprocessors, bool mul_mat_q) -> MakeBackend {
    cuda::Gpu gpu = Must(cuda::DescribeGpu(0));
    gpu.multiprocessors = multiprocessors;
    return [=] { return Must(MakeCudaBackend(gpu, {path, path, mul_mat_q})); };
  };
  static const cuda::Path fastest = Paths(*OpenStream()).back();
  return {{with(fastest, 1, true), with(cuda::Path::kPortable, 40, true)},
          with(fastest, 8, false),
          0x1p-11};
}

}  // namespace weft::testing::contract
