#pragma once

#include "absl/status/status.h"
#include "base/thread_pool.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/delta_net.h"

namespace weft::cpu {

absl::Status CheckDeltaNet(const DeltaNetShape& shape);

// After the trail's copies. The threads share out each sequence's key heads.
void RunDeltaNet(const KernelTable& kernels, ThreadPool& pool, Batch trail, const DeltaNet& layer,
                 const DeltaNetInputs& inputs, Matrix output);

}  // namespace weft::cpu
