#include "base/tensor_type.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/units.h"

namespace weft {
namespace {

constexpr TensorTypeInfo kTypes[] = {
    {TensorType::kF32, "F32", 1, 4, true},
    {TensorType::kF16, "F16", 1, 2, true},
    {TensorType::kBF16, "BF16", 1, 2, true},
    {TensorType::kQ4_0, "Q4_0", 32, 18, true},
    {TensorType::kQ4_1, "Q4_1", 32, 20, true},
    {TensorType::kQ5_0, "Q5_0", 32, 22, true},
    {TensorType::kQ5_1, "Q5_1", 32, 24, true},
    {TensorType::kQ8_0, "Q8_0", 32, 34, true},
    {TensorType::kQ2_K, "Q2_K", 256, 84, true},
    {TensorType::kQ3_K, "Q3_K", 256, 110, true},
    {TensorType::kQ4_K, "Q4_K", 256, 144, true},
    {TensorType::kQ5_K, "Q5_K", 256, 176, true},
    {TensorType::kQ6_K, "Q6_K", 256, 210, true},
    {TensorType::kIQ4_NL, "IQ4_NL", 32, 18, true},
    {TensorType::kIQ4_XS, "IQ4_XS", 256, 136, true},
    {TensorType::kMXFP4, "MXFP4", 32, 17, true},
    {TensorType::kIQ3_XXS, "IQ3_XXS", 256, 98, true},
    {TensorType::kIQ3_S, "IQ3_S", 256, 110, true},
    {TensorType::kIQ2_XXS, "IQ2_XXS", 256, 66, true},
    {TensorType::kIQ2_XS, "IQ2_XS", 256, 74, true},
    {TensorType::kIQ2_S, "IQ2_S", 256, 82, true},
    {TensorType::kIQ1_S, "IQ1_S", 256, 50, true},
    {TensorType::kIQ1_M, "IQ1_M", 256, 56, true},
    {TensorType{9}, "Q8_1", 32, 36, false},
    {TensorType{15}, "Q8_K", 256, 292, false},
    {TensorType{24}, "I8", 1, 1, false},
    {TensorType{25}, "I16", 1, 2, false},
    {TensorType{26}, "I32", 1, 4, false},
    {TensorType{27}, "I64", 1, 8, false},
    {TensorType{28}, "F64", 1, 8, false},
    {TensorType{34}, "TQ1_0", 256, 54, false},
    {TensorType{35}, "TQ2_0", 256, 66, false},
    {TensorType{40}, "NVFP4", 64, 36, false},
    {TensorType{41}, "Q1_0", 128, 18, false},
    {TensorType{42}, "Q2_0", 64, 18, false},
};

}  // namespace

std::span<const TensorTypeInfo> TensorTypes() { return kTypes; }

const TensorTypeInfo& Describe(TensorType type) {
  const auto* info = std::find_if(std::begin(kTypes), std::end(kTypes),
                                  [&](const TensorTypeInfo& known) { return known.type == type; });
  WEFT_CHECK(info != std::end(kTypes));
  return *info;
}

absl::StatusOr<TensorType> TensorTypeFromId(uint32_t id) {
  for (const TensorTypeInfo& info : kTypes) {
    if (info.type == TensorType{id}) return info.type;
  }
  return Unimplemented("unknown tensor type {}", id);
}

absl::StatusOr<TensorType> TensorTypeFromName(std::string_view name) {
  const std::string capitals = absl::AsciiStrToUpper(std::string(name));
  for (const TensorTypeInfo& info : kTypes) {
    if (info.name == capitals) return info.type;
  }
  return InvalidArgument("unknown tensor type \"{}\"", name);
}

int64_t RowBytes(TensorType type, int64_t columns) {
  const TensorTypeInfo& info = Describe(type);
  return columns / info.block_size * info.block_bytes;
}

int64_t LoadedMatrixBytes(TensorType type, int64_t rows, int64_t columns) {
  const int64_t row_bytes = RowBytes(type, RoundUp(columns, kMatrixColumnPadding)) + sizeof(float);
  return RoundUp(rows, kMatrixRowPadding) * row_bytes;
}

}  // namespace weft
