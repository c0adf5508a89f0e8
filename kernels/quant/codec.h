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
void EncodeRow(TensorType type, std::span<const float> values, std::byte* blocks);

}  // namespace weft
