#include "kernels/quant/codec.h"

#include <cstring>

#include "base/status.h"
#include "kernels/quant/floats.h"
#include "kernels/quant/iq1_m.h"
#include "kernels/quant/iq1_s.h"
#include "kernels/quant/iq2_s.h"
#include "kernels/quant/iq2_xs.h"
#include "kernels/quant/iq2_xxs.h"
#include "kernels/quant/iq3_s.h"
#include "kernels/quant/iq3_xxs.h"
#include "kernels/quant/iq4_nl.h"
#include "kernels/quant/iq4_xs.h"
#include "kernels/quant/mxfp4.h"
#include "kernels/quant/q2_k.h"
#include "kernels/quant/q3_k.h"
#include "kernels/quant/q4_0.h"
#include "kernels/quant/q4_1.h"
#include "kernels/quant/q4_k.h"
#include "kernels/quant/q5_0.h"
#include "kernels/quant/q5_1.h"
#include "kernels/quant/q5_k.h"
#include "kernels/quant/q6_k.h"
#include "kernels/quant/q8_0.h"

namespace weft {
namespace {

// A format is a struct with the layout of one block, its number of values kSize, a Decode method
// and, if Weft writes it, a static Encode. A K format instead gives the search its kShape, and has
// a static Pack for what that finds.
template <typename Block>
concept Searched = requires {
  Block::kShape;
};

struct Codec {
  TensorType type;
  void (*decode)(const std::byte* blocks, std::span<float> values);
  void (*encode)(std::span<const float> values, const float* importance,
                 std::byte* blocks) = nullptr;
  bool searched = false;
};

template <typename Block>
void DecodeBlocks(const std::byte* blocks, std::span<float> values) {
  for (size_t i = 0; i < values.size() / Block::kSize; ++i) {
    Block block;
    std::memcpy(&block, blocks + i * sizeof(Block), sizeof(Block));
    block.Decode(&values[i * Block::kSize]);
  }
}

template <typename Block>
void EncodeBlocks(std::span<const float> values, const float* importance, std::byte* blocks) {
  for (size_t i = 0; i < values.size() / Block::kSize; ++i) {
    const size_t first = i * Block::kSize;
    Block block;
    if constexpr (Searched<Block>) {
      block = Block::Pack(quant::FitKBlock(
          &values[first], importance == nullptr ? nullptr : &importance[first], Block::kShape));
    } else {
      block = Block::Encode(&values[first]);
    }
    std::memcpy(blocks + i * sizeof(Block), &block, sizeof(Block));
  }
}

template <typename Block>
constexpr Codec CodecOf(TensorType type) {
  Codec codec = {.type = type, .decode = DecodeBlocks<Block>, .searched = Searched<Block>};
  if constexpr (Searched<Block> || requires { &Block::Encode; }) codec.encode = EncodeBlocks<Block>;
  return codec;
}

constexpr Codec kCodecs[] = {
    CodecOf<quant::F32>(TensorType::kF32),         CodecOf<quant::F16>(TensorType::kF16),
    CodecOf<quant::BF16>(TensorType::kBF16),       CodecOf<quant::Q4_0>(TensorType::kQ4_0),
    CodecOf<quant::Q4_1>(TensorType::kQ4_1),       CodecOf<quant::Q5_0>(TensorType::kQ5_0),
    CodecOf<quant::Q5_1>(TensorType::kQ5_1),       CodecOf<quant::Q8_0>(TensorType::kQ8_0),
    CodecOf<quant::Q2_K>(TensorType::kQ2_K),       CodecOf<quant::Q3_K>(TensorType::kQ3_K),
    CodecOf<quant::Q4_K>(TensorType::kQ4_K),       CodecOf<quant::Q5_K>(TensorType::kQ5_K),
    CodecOf<quant::Q6_K>(TensorType::kQ6_K),       CodecOf<quant::IQ4_NL>(TensorType::kIQ4_NL),
    CodecOf<quant::IQ4_XS>(TensorType::kIQ4_XS),   CodecOf<quant::MXFP4>(TensorType::kMXFP4),
    CodecOf<quant::IQ3_XXS>(TensorType::kIQ3_XXS), CodecOf<quant::IQ3_S>(TensorType::kIQ3_S),
    CodecOf<quant::IQ2_XXS>(TensorType::kIQ2_XXS), CodecOf<quant::IQ2_XS>(TensorType::kIQ2_XS),
    CodecOf<quant::IQ2_S>(TensorType::kIQ2_S),     CodecOf<quant::IQ1_S>(TensorType::kIQ1_S),
    CodecOf<quant::IQ1_M>(TensorType::kIQ1_M),
};

const Codec* Find(TensorType type) {
  for (const Codec& codec : kCodecs) {
    if (codec.type == type) return &codec;
  }
  return nullptr;
}

}  // namespace

bool CanDecode(TensorType type) { return Find(type) != nullptr; }

void DecodeRow(TensorType type, const std::byte* blocks, std::span<float> values) {
  WEFT_CHECK(CanDecode(type));
  Find(type)->decode(blocks, values);
}

bool CanEncode(TensorType type) { return CanDecode(type) && Find(type)->encode != nullptr; }

void EncodeRow(TensorType type, std::span<const float> values, std::byte* blocks,
               std::span<const float> importance) {
  WEFT_CHECK(CanEncode(type) && (importance.empty() || importance.size() == values.size()));
  Find(type)->encode(values, importance.empty() ? nullptr : importance.data(), blocks);
}

bool UsesImportance(TensorType type) { return CanEncode(type) && Find(type)->searched; }

}  // namespace weft
