#include "tools/weft/models/random_weights.h"

#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "base/float16.h"
#include "kernels/quant/codec.h"
#include "kernels/quant/iq1_m.h"
#include "kernels/quant/mxfp4.h"

namespace weft {
namespace {

constexpr float kDeviation = 0.02F;

// Where a block keeps its f16 scale. Some have a second f16 after it, for the minimum; this ratio
// to the scale centres the weights.
struct ScaleLayout {
  int offset = 0;
  float minimum_ratio = 0;
};

ScaleLayout LayoutOf(TensorType type) {
  // clang-format off
  switch (type) {
    case TensorType::kQ4_1: return {0, -7.5F};
    case TensorType::kQ5_1: return {0, -15.5F};
    case TensorType::kQ2_K: return {80, 1.5F};
    case TensorType::kQ3_K: return {108};
    case TensorType::kQ4_K: return {0, 7.5F};
    case TensorType::kQ5_K: return {0, 15.5F};
    case TensorType::kQ6_K: return {208};
    default:                return {};
  }
  // clang-format on
}

// IQ1_M has a nibble of its scale at the top of each of its last four 16-bit words.
void SetScaleOfIq1M(Float16 scale, std::byte* block) {
  for (int i = 0; i < 4; ++i) {
    std::byte& top = block[offsetof(quant::IQ1_M, fields) + sizeof(uint16_t) * i + 1];
    top = (top & std::byte{15}) | static_cast<std::byte>(scale.bits >> (4 * i) << 4);
  }
}

// MXFP4's scales are powers of two. Blocks take the two around `scale`, in the shares that give its
// square as the mean of theirs. Each block's random exponent decides.
void SetScalesOfMxfp4(float scale, std::span<std::byte> blocks) {
  const int lower = std::ilogb(scale);
  const float ratio = std::ldexp(scale, -lower);
  const float upper_share = (ratio * ratio - 1) / 3;
  for (size_t at = 0; at < blocks.size(); at += sizeof(quant::MXFP4)) {
    const bool upper = static_cast<float>(blocks[at]) < 256 * upper_share;
    blocks[at] = static_cast<std::byte>(128 + lower + (upper ? 1 : 0));
  }
}

}  // namespace

void RandomWeights::Fill(TensorType type, std::span<std::byte> blocks) {
  if (Describe(type).block_size == 1) {
    FillFloats(type, blocks);
  } else {
    FillBlocks(type, ScaleFor(type), blocks);
  }
}

// SplitMix64.
uint64_t RandomWeights::Next() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

void RandomWeights::FillFloats(TensorType type, std::span<std::byte> elements) {
  constexpr float kUnit = kDeviation * std::numbers::sqrt3_v<float> * 0x1p-31F;  // Uniform.
  std::vector<float> values(elements.size() / Describe(type).block_bytes);
  for (float& value : values) value = kUnit * static_cast<float>(static_cast<int32_t>(Next()));
  EncodeRow(type, values, elements.data());
}

void RandomWeights::FillBlocks(TensorType type, float scale, std::span<std::byte> blocks) {
  size_t filled = 0;
  for (; filled + sizeof(uint64_t) <= blocks.size(); filled += sizeof(uint64_t)) {
    const uint64_t bits = Next();
    std::memcpy(&blocks[filled], &bits, sizeof(bits));
  }
  for (std::byte& byte : blocks.subspan(filled)) byte = static_cast<std::byte>(Next());
  if (type == TensorType::kMXFP4) return SetScalesOfMxfp4(scale, blocks);

  // Each block takes a random sign, so that no format's lopsided range shifts the mean.
  const ScaleLayout layout = LayoutOf(type);
  const float minimum = scale * layout.minimum_ratio;
  const Float16 scales[2][2] = {{Float16::FromFloat(scale), Float16::FromFloat(minimum)},
                                {Float16::FromFloat(-scale), Float16::FromFloat(-minimum)}};
  const size_t block_bytes = Describe(type).block_bytes;
  for (size_t at = layout.offset; at < blocks.size(); at += block_bytes) {
    const Float16* const pair = scales[static_cast<int>(blocks[at]) & 1];
    if (type == TensorType::kIQ1_M) {
      SetScaleOfIq1M(pair[0], &blocks[at]);
      continue;
    }
    std::memcpy(&blocks[at], &pair[0], sizeof(Float16));
    if (minimum != 0) std::memcpy(&blocks[at + sizeof(Float16)], &pair[1], sizeof(Float16));
  }
}

// Measures the deviation of a sample at scale 1.
float RandomWeights::ScaleFor(TensorType type) {
  if (!scales_.contains(type)) {
    std::vector<float> values(256 * Describe(type).block_size);
    std::vector<std::byte> blocks(RowBytes(type, std::ssize(values)));
    FillBlocks(type, 1, blocks);
    DecodeRow(type, blocks.data(), values);
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    scales_[type] = kDeviation / static_cast<float>(std::sqrt(squares / values.size()));
  }
  return scales_[type];
}

}  // namespace weft
