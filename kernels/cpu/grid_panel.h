// The layout of a panel in a grid format. It is the same for every instruction set.
//
// A block's bits are regrouped, so that few vector operations make indices, signs and fields of
// them, and are then interleaved as simd/interleave.h says. No bit is added or lost.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::cpu {

// Offsets in one row's regrouped block. quant/grid.h names the parts of a group.
template <typename Block>
struct GridLayout {
  // In units of two bytes. The first two are streams of bits, in which each group follows the last.
  static constexpr size_t kHigh = 0;
  static constexpr size_t kRest = kHigh + Block::kHighBits;
  static constexpr size_t kScale = kRest + Block::kRestBits;
  // In units of four: for each group, the low bytes of its indices, and then any signs.
  static constexpr size_t kWords = kScale + 2;
  static constexpr int kIndexWords = Block::kEntries / 4;
  static constexpr int kGroupWords = kIndexWords + (Block::kHasSigns ? 1 : 0);
  static_assert(kWords + 8 * sizeof(uint32_t) * kGroupWords == sizeof(Block));

  // Entries p and p + kPairs are looked up together. They are bytes p % 2 and p % 2 + 2 of word
  // p / 2.
  static constexpr int kPairs = Block::kEntries / 2;
};

// A PanelKernel's `pack`. grid_panel.cc has one for each format.
template <typename Block>
void PackGrid(const std::byte* rows, int64_t row_bytes, std::byte* panel);

}  // namespace weft::cpu
