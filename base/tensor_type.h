// The element types of GGUF tensors.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

// The values are GGUF's. Types that are only named in the table are the other ids.
enum class TensorType : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kIQ1_M = 29,
  kBF16 = 30,
  kMXFP4 = 39,
};

// A row of a tensor is a whole number of blocks.
struct TensorTypeInfo {
  TensorType type;
  std::string_view name;
  int block_size;  // Elements.
  int block_bytes;
  bool supported;  // Otherwise Weft can list such a tensor but not compute with it.
};

std::span<const TensorTypeInfo> TensorTypes();

const TensorTypeInfo& Describe(TensorType type);
absl::StatusOr<TensorType> TensorTypeFromId(uint32_t id);
absl::StatusOr<TensorType> TensorTypeFromName(std::string_view name);  // In any case.

int64_t RowBytes(TensorType type, int64_t columns);

// A back end may pad a matrix to multiples of these, and keep a float for each row. Repacking adds
// nothing else, so the planner knows what a matrix takes without knowing the device.
inline constexpr int64_t kMatrixRowPadding = 16;
inline constexpr int64_t kMatrixColumnPadding = 128;
int64_t LoadedMatrixBytes(TensorType type, int64_t rows, int64_t columns);

inline std::string_view Name(TensorType type) { return Describe(type).name; }

}  // namespace weft
