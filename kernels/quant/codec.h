// Conversions between f32 and the tensor types, in GGUF's layout. Threads may call them at once.
#pragma once

#include <cstddef>
#include <span>

#include "base/tensor_type.h"

namespace weft {

// `values` is a whole number of blocks, and `blocks` needs no alignment.

bool CanDecode(TensorType type);
void DecodeRow(TensorType type, const std::byte* blocks, std::span<float> values);

bool CanEncode(TensorType type);
// `importance` is empty, or a positive factor for each value's squared error. The types that search
// for their scales use it.
void EncodeRow(TensorType type, std::span<const float> values, std::byte* blocks,
               std::span<const float> importance = {});
bool UsesImportance(TensorType type);

}  // namespace weft
