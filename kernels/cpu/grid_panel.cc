#include "kernels/cpu/grid_panel.h"

#include <cstring>

#include "kernels/cpu/kernel_table.h"
#include "kernels/quant/iq1_m.h"
#include "kernels/quant/iq1_s.h"
#include "kernels/quant/iq2_s.h"
#include "kernels/quant/iq2_xs.h"
#include "kernels/quant/iq2_xxs.h"
#include "kernels/quant/iq3_s.h"
#include "kernels/quant/iq3_xxs.h"

namespace weft::cpu {
namespace {

// Writes one row's units of an interleaved block.
struct RowWriter {
  std::byte* block;
  int row;

  template <typename Unit>
  void Put(size_t offset, Unit unit) const {
    std::memcpy(block + kPanelRows * offset + row * sizeof(Unit), &unit, sizeof(Unit));
  }

  // Adds a group's bits to the stream at `offset`. `pending` has those that fill no unit yet.
  template <int kBits>
  void Append(size_t offset, int group, uint32_t bits, uint32_t& pending) const {
    const size_t first = size_t{kBits} * group;
    pending |= bits << (first % 16);
    if (first % 16 + kBits < 16) return;
    Put(offset + first / 16 * 2, static_cast<uint16_t>(pending));
    pending >>= 16;
  }
};

template <typename Block>
void PackGridBlock(const Block& block, RowWriter writer) {
  using Layout = GridLayout<Block>;
  writer.Put(Layout::kScale, block.Scale());
  uint32_t high = 0;
  uint32_t rest = 0;
  size_t offset = Layout::kWords;
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    const quant::GridGroup group = block.Group(i);
    const quant::FoldedGroup folded = quant::Fold<Block>(group);
    writer.Append<Block::kHighBits>(Layout::kHigh, i, group.high, high);
    writer.Append<Block::kRestBits>(Layout::kRest, i, folded.rest, rest);
    for (int word = 0; word < Layout::kIndexWords; ++word, offset += 4) {
      const uint64_t low = group.low >> (16 * word);
      writer.Put(offset, static_cast<uint32_t>((low & 0xFFFF) | low >> (8 * Layout::kPairs) << 16));
    }
    if constexpr (Block::kHasSigns) {
      writer.Put(offset, folded.signs);
      offset += 4;
    }
  }
}

}  // namespace

template <typename Block>
void PackGrid(const std::byte* rows, int64_t row_bytes, std::byte* panel) {
  for (int64_t at = 0; at < row_bytes; at += sizeof(Block)) {
    for (int row = 0; row < kPanelRows; ++row) {
      Block block;
      std::memcpy(&block, rows + row * row_bytes + at, sizeof(Block));
      PackGridBlock(block, {panel + kPanelRows * at, row});
    }
  }
}

template void PackGrid<quant::IQ1_S>(const std::byte*, int64_t, std::byte*);
template void PackGrid<quant::IQ1_M>(const std::byte*, int64_t, std::byte*);
template void PackGrid<quant::IQ2_XXS>(const std::byte*, int64_t, std::byte*);
template void PackGrid<quant::IQ2_XS>(const std::byte*, int64_t, std::byte*);
template void PackGrid<quant::IQ2_S>(const std::byte*, int64_t, std::byte*);
template void PackGrid<quant::IQ3_XXS>(const std::byte*, int64_t, std::byte*);
template void PackGrid<quant::IQ3_S>(const std::byte*, int64_t, std::byte*);

}  // namespace weft::cpu
