// Each quantized type's blocks, taken apart into what a lane owns: runs of 32 weights.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "base/float16.h"
#include "kernels/quant/grid.h"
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

namespace weft::cuda::matmul {

// Word i has the bytes of columns 4 i to 4 i + 3.
using RunBytes = std::array<uint32_t, 8>;

// Levels and fields are unsigned. A symmetric type's count from the middle of their range.
struct Run {
  RunBytes low = {};
  RunBytes high = {};
  uint32_t fields = 0;  // In a K type: its groups' scales, and above them their minimums.
  uint32_t signs = 0;
};

// Bits `shift` to `shift + bits` of each of 32 bytes.
inline RunBytes BitsOf(const void* bytes, int shift, int bits) {
  RunBytes words;
  std::memcpy(words.data(), bytes, sizeof words);
  for (uint32_t& word : words) word = (word >> shift) & (((1U << bits) - 1) * 0x01010101);
  return words;
}

inline RunBytes BitsOf(const quant::Nibbles& nibbles) {
  RunBytes words;
  std::memcpy(words.data(), nibbles.bytes, sizeof nibbles);
  for (int i = 0; i < 4; ++i) {
    words[i + 4] = (words[i] >> 4) & 0x0F0F0F0F;
    words[i] &= 0x0F0F0F0F;
  }
  return words;
}

// The product moves bit j of a nibble to bit 8 j.
inline RunBytes BitsOf(const quant::FifthBits& bits) {
  RunBytes words;
  for (int i = 0; i < 8; ++i) {
    words[i] = (((bits.bytes[i / 2] >> (i % 2 * 4)) & 15U) * 0x00204081) & 0x01010101;
  }
  return words;
}

inline Run RunOf(const quant::Q4_0& block, int) { return {BitsOf(block.low)}; }
inline Run RunOf(const quant::Q4_1& block, int) { return {BitsOf(block.low)}; }
inline Run RunOf(const quant::Q5_0& block, int) { return {BitsOf(block.low), BitsOf(block.high)}; }
inline Run RunOf(const quant::Q5_1& block, int) { return {BitsOf(block.low), BitsOf(block.high)}; }

inline Run RunOf(const quant::Q8_0& block, int) {
  Run run = {BitsOf(block.levels, 0, 8)};
  for (uint32_t& word : run.low) word ^= 0x80808080;
  return run;
}

inline Run RunOf(const quant::Q2_K& block, int run) {
  const uint32_t first = block.groups[2 * run];
  const uint32_t second = block.groups[2 * run + 1];
  return {.low = BitsOf(block.low[run / 4], run % 4 * 2, 2),
          .fields = (first & 15) | (second & 15) << 4 | (first >> 4) << 8 | (second >> 4) << 12};
}

inline Run RunOf(const quant::Q3_K& block, int run) {
  const uint32_t fields = block.Scale(2 * run) | block.Scale(2 * run + 1) << 6;
  return {BitsOf(block.low[run / 4], run % 4 * 2, 2), BitsOf(block.high, run, 1), fields};
}

inline uint32_t FieldsOf(const quant::SixBitGroups& groups, int run) {
  return groups.Scale(run) | groups.Minimum(run) << 6;
}

inline Run RunOf(const quant::Q4_K& block, int run) {
  return {.low = BitsOf(block.low[run / 2], run % 2 * 4, 4), .fields = FieldsOf(block.groups, run)};
}

inline Run RunOf(const quant::Q5_K& block, int run) {
  return {BitsOf(block.low[run / 2], run % 2 * 4, 4), BitsOf(block.high, run, 1),
          FieldsOf(block.groups, run)};
}

inline Run RunOf(const quant::Q6_K& block, int run) {
  const uint32_t fields = (block.groups[2 * run] + 128) | (block.groups[2 * run + 1] + 128) << 8;
  return {BitsOf(&block.low[run / 4][run % 2 * 32], run / 2 % 2 * 4, 4),
          BitsOf(block.high[run / 4], run % 4 * 2, 2), fields};
}

inline Run RunOf(const quant::IQ4_NL& block, int) { return {BitsOf(block.codes)}; }
inline Run RunOf(const quant::MXFP4& block, int) { return {BitsOf(block.codes)}; }

inline Run RunOf(const quant::IQ4_XS& block, int run) {
  return {.low = BitsOf(block.codes[run]), .fields = static_cast<uint32_t>(block.Scale(run))};
}

template <typename Block>
concept GridBlock = requires {
  typename Block::Grid;
};

// `low` has a word of indices for each half, and `fields` what GridScales has for a row.
template <GridBlock Block>
Run RunOf(const Block& block, int run) {
  constexpr int kHalfBits = 4 * Block::kEntries;
  const quant::GridGroup group = block.Group(run);
  const quant::FoldedGroup folded = quant::Fold<Block>(group);
  return {.low = {static_cast<uint32_t>(group.low % (uint64_t{1} << kHalfBits)),
                  static_cast<uint32_t>(group.low >> kHalfBits)},
          .fields = group.high | folded.rest << Block::kHighBits,
          .signs = folded.signs};
}

// What a block's levels are multiplied by, apart from any field.
template <typename Block>
float ScaleOf(const Block& block) {
  if constexpr (GridBlock<Block>) {
    return block.Scale().ToFloat() * Block::kUnit;
  } else {
    return block.scale.ToFloat();
  }
}

inline float ScaleOf(const quant::MXFP4& block) { return block.Scale(); }

// What is added to a block's weights, for each unit of its minimum's field if it has one.
template <typename Block>
float MinimumOf(const Block& block) {
  if constexpr (requires { block.minimum; }) return block.minimum.ToFloat();
  if constexpr (requires { block.minimum_scale; }) return -block.minimum_scale.ToFloat();
  return 0;
}

}  // namespace weft::cuda::matmul
