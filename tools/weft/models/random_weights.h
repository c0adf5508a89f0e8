#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "base/tensor_type.h"

namespace weft {

// A seeded stream of weights with mean 0 and deviation 0.02. Quantized blocks are random bits under
// a chosen scale, so they come at the speed of memory and need no encoder.
class RandomWeights {
 public:
  explicit RandomWeights(uint64_t seed) : state_(seed) {}

  // `blocks` is a whole number of blocks of a supported type.
  void Fill(TensorType type, std::span<std::byte> blocks);

 private:
  uint64_t Next();
  void FillFloats(TensorType type, std::span<std::byte> elements);
  void FillBlocks(TensorType type, float scale, std::span<std::byte> blocks);
  float ScaleFor(TensorType type);

  uint64_t state_;
  std::map<TensorType, float> scales_;
};

}  // namespace weft
