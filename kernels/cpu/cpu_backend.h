// The tuned back end for CPUs. docs/kernels.md describes its layouts and summation orders.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cpu/instruction_set.h"

namespace weft {

struct CpuOptions {
  int threads = 1;
  // Multiplies quantized weights by int8 activations. Otherwise it decodes them to f32.
  bool mul_mat_q = true;
  std::string instruction_set;  // Its name. By default, the fastest that this processor has.
};

// Fails if the processor lacks the instruction set that was asked for.
absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options);

}  // namespace weft
