// The types that a model can be written in. Each is a mix: most matrices get one tensor type, and
// those that matter more get wider ones.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/tensor_type.h"
#include "model/gguf/metadata.h"
#include "model/gguf/model_file.h"

namespace weft {

struct Mix {
  std::string_view name;
  uint32_t file_type;  // For general.file_type.
  TensorType usual;
  std::string_view alias;
};

// By its name or alias, in any case. The error lists the names.
absl::StatusOr<Mix> ParseMix(std::string_view name);

// "F32, F16, ...".
std::string MixNames();

// Gives each of a model's `tensors` its type in `mix`. Returns those whose rows are not whole
// blocks of that type, and which got one with smaller blocks instead. A K mix leaves a
// quantized tensor alone unless it would shrink.
std::vector<const gguf::TensorInfo*> ApplyMix(const Mix& mix, const gguf::Metadata& metadata,
                                              std::span<gguf::TensorInfo> tensors);

}  // namespace weft
