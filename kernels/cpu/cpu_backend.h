// The tuned back end for CPUs. docs/kernels.md describes its layouts and summation orders.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace weft {

// Every instruction set gives the same bits.
enum class InstructionSet { kPortable, kAvx2 };

struct CpuOptions {
  int threads = 1;
  // Multiplies quantized weights by int8 activations. Otherwise it decodes them to f32.
  bool mul_mat_q = true;
  // By default, the fastest that this processor has.
  std::optional<InstructionSet> instruction_set;
};

// Fails if the processor lacks the instruction set that was asked for.
absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options);

}  // namespace weft
