// What the grid formats, IQ1 to IQ3, share. A block is eight groups of 32 values, and a group is
// four or eight entries of a codebook, the grid. An entry gives each of its values a code, and
//
//   value = block's scale * kUnit * (2 * field + 1) * kLevels[code + kFlipped * flip]
//
// A flip negates a level, or in IQ1 lowers it. A format derives from GridFormat, and adds kUnit,
// kLevels, its block's layout, and the methods Scale and Group that read it.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/float16.h"
#include "kernels/quant/codebooks.h"
#include "kernels/quant/levels.h"

namespace weft::quant {

inline constexpr int kFlipped = 8;

// level(value, flipped) for each of a grid's values.
template <typename Grid, typename Level>
constexpr LevelTable LevelsOf(Level level) {
  LevelTable levels = {};
  for (size_t code = 0; code < Grid::kValues.size(); ++code) {
    levels[code] = static_cast<int8_t>(level(Grid::kValues[code], false));
    levels[code + kFlipped] = static_cast<int8_t>(level(Grid::kValues[code], true));
  }
  return levels;
}

template <typename Grid, int kDivisor = 1>
inline constexpr LevelTable kSignedLevels = LevelsOf<Grid>([](int value, bool flipped) {
  return (flipped ? -value : value) / kDivisor;
});

constexpr int LargestLevel(const LevelTable& levels) {
  int largest = 0;
  for (const int level : levels) {
    const int magnitude = level < 0 ? -level : level;
    if (magnitude > largest) largest = magnitude;
  }
  return largest;
}

// A grid, with the code of each entry's value i moved to bit place(i).
template <typename Entry, typename Grid, typename Place>
constexpr auto Rearranged(Place place) {
  constexpr int kBits = 16 / Grid::kWidth;
  std::array<Entry, Grid::kEntries.size()> entries = {};
  Entry* to = entries.data();
  for (const uint32_t codes : Grid::kEntries) {
    for (int i = 0; i < Grid::kWidth; ++i) *to |= (codes >> (i * kBits)) % (1 << kBits) << place(i);
    ++to;
  }
  return entries;
}

enum class Flips {
  kSigns,      // One for each value.
  kEvenSigns,  // The same, with an even number set in each eight. A file leaves out the eighth.
  kOfEntries,
  kOfGroup,
};

// In each member, the first is in the lowest bits.
struct GridGroup {
  uint64_t low;   // The low byte of each entry's index.
  uint32_t high;  // Their other bits.
  uint32_t flips;
  uint32_t fields;  // One for the group, or one for each half.
};

template <typename ItsGrid, Flips kItsFlips, int kItsFields, int kItsFieldBits = 4>
struct GridFormat {
  using Grid = ItsGrid;
  static constexpr int kSize = 256;
  static constexpr int kEntries = 32 / Grid::kWidth;  // Of a group, as are all counts here.
  static constexpr int kCodeBits = 16 / Grid::kWidth;
  static constexpr int kEntryHighBits = std::countr_zero(Grid::kEntries.size()) - 8;
  static constexpr int kHighBits = kEntries * kEntryHighBits;
  static constexpr int kFields = kItsFields;
  static constexpr int kFieldBits = kItsFieldBits;
  static constexpr bool kHasEvenSigns = kItsFlips == Flips::kEvenSigns;
  static constexpr bool kHasSigns = kHasEvenSigns || kItsFlips == Flips::kSigns;
  static constexpr int kFlips = kHasSigns ? 32 : kItsFlips == Flips::kOfEntries ? kEntries : 1;
  // Of FoldedGroup::rest.
  static constexpr int kRestBits =
      kFields * kFieldBits - (kHasEvenSigns ? 4 : 0) + (kHasSigns ? 0 : kFlips);
};

inline uint32_t NumberIn(const uint8_t (&bytes)[4]) { return std::bit_cast<uint32_t>(bytes); }
inline uint64_t NumberIn(const uint8_t (&bytes)[8]) { return std::bit_cast<uint64_t>(bytes); }

// All 32 signs, from the first seven of each eight.
inline uint32_t CompleteSigns(uint32_t sevens) {
  uint32_t signs = 0;
  for (int i = 0; i < 4; ++i) signs |= (sevens << i) & (127U << (8 * i));
  uint32_t parities = signs ^ (signs << 4);
  parities ^= parities << 2;
  parities ^= parities << 1;
  return signs | (parities & 0x80808080);
}

template <typename Block>
void DecodeGrid(const Block& block, float* values) {
  constexpr int kWidth = Block::Grid::kWidth;
  const auto bits = [](uint64_t word, int index, int count) {
    return static_cast<uint32_t>(word >> (index * count)) & ((1U << count) - 1);
  };
  const float unit = block.Scale().ToFloat() * Block::kUnit;
  for (int first = 0; first < Block::kSize; first += 32) {
    const GridGroup group = block.Group(first / 32);
    for (int e = 0; e < Block::kEntries; ++e) {
      const uint32_t index = bits(group.low, e, 8) | bits(group.high, e, Block::kEntryHighBits)
                                                         << 8;
      const uint32_t codes = Block::Grid::kEntries[index];
      const uint32_t field =
          bits(group.fields, e * Block::kFields / Block::kEntries, Block::kFieldBits);
      const float step = unit * static_cast<float>(2 * field + 1);
      const uint32_t flips = Block::kHasSigns
                                 ? bits(group.flips, e, kWidth)
                                 : -bits(group.flips, e * Block::kFlips / Block::kEntries, 1);
      for (int i = 0; i < kWidth; ++i) {
        const uint32_t code = bits(codes, i, Block::kCodeBits) + kFlipped * bits(flips, i, 1);
        values[first + kWidth * e + i] = step * static_cast<float>(Block::kLevels[code]);
      }
    }
  }
}

// A group's flips and fields as the kernels of every back end store them, in no more bits than the
// file has for them.
struct FoldedGroup {
  // Byte b has the signs of the values 4 q + b, in bit SignBit(q). If they are even, the first
  // field is XORed into the lowest nibble. So it is the XOR of all eight nibbles.
  uint32_t signs;
  uint32_t rest;  // The other fields, and above them the flips that are not signs.
};

constexpr int SignBit(int quad) { return quad % 2 * 4 + quad / 2; }

template <typename Block>
FoldedGroup Fold(const GridGroup& group) {
  if constexpr (Block::kHasSigns) {
    // Exchanges the two lowest bits of each sign's position with the two highest.
    uint32_t signs = group.flips;
    uint32_t differing = (signs ^ (signs >> 7)) & 0x00AA00AA;
    signs ^= differing | (differing << 7);
    differing = (signs ^ (signs >> 14)) & 0x0000CCCC;
    signs ^= differing | (differing << 14);
    if (Block::kHasEvenSigns) return {signs ^ (group.fields & 15), group.fields >> 4};
    return {signs, group.fields};
  } else {
    return {0, group.fields | group.flips << (Block::kFields * Block::kFieldBits)};
  }
}

}  // namespace weft::quant
