// The layout of a panel: its rows' GGUF blocks, interleaved.
//
// A block is cut into units of four bytes, or fewer for a smaller field. The unit at `offset` in
// row r's block moves to kPanelRows * offset + r * its size. So one vector load fetches the same
// unit of a strip of rows, and each lane works for one output. No bit is added or lost.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu::WEFT_ISA {

static_assert(kPanelRows == kStrips * kLanes);

// How far ahead to ask for weights. Hardware prefetchers fall behind a loop that also computes.
inline constexpr int kPrefetchBytes = 2048;

template <size_t kUnit>
WEFT_INLINE void InterleaveUnits(const std::byte* rows, int64_t row_bytes, size_t bytes,
                                 std::byte* to) {
  for (size_t offset = 0; offset < bytes; offset += kUnit) {
    WEFT_UNROLL
    for (int row = 0; row < kPanelRows; ++row) {
      std::memcpy(to + kPanelRows * offset + row * kUnit, rows + row * row_bytes + offset, kUnit);
    }
  }
}

// A block's bytes from kWordsBegin to kWordsEnd are four-byte units, and the rest are halves, or
// single bytes if their number is odd.
template <typename Block, size_t kWordsBegin, size_t kWordsEnd = sizeof(Block)>
void Interleave(const std::byte* rows, int64_t row_bytes, std::byte* panel) {
  for (int64_t at = 0; at < row_bytes; at += sizeof(Block)) {
    const std::byte* from = rows + at;
    std::byte* to = panel + kPanelRows * at;
    InterleaveUnits<2 - kWordsBegin % 2>(from, row_bytes, kWordsBegin, to);
    InterleaveUnits<4>(from + kWordsBegin, row_bytes, kWordsEnd - kWordsBegin,
                       to + kPanelRows * kWordsBegin);
    InterleaveUnits<2>(from + kWordsEnd, row_bytes, sizeof(Block) - kWordsEnd,
                       to + kPanelRows * kWordsEnd);
  }
}

// Reads one strip of an interleaved block, by the offsets of the GGUF block's fields.
struct StripReader {
  const std::byte* block;
  int strip;

  WEFT_INLINE Words Word(size_t field, size_t index = 0) const {
    return Load<Words>(AddressOfWord(field, index));
  }

  WEFT_INLINE const std::byte* AddressOfWord(size_t field, size_t index) const {
    return block + kPanelRows * (field + 4 * index) + strip * sizeof(Words);
  }

  WEFT_INLINE Words Short(size_t field) const { return ZeroExtend(HalvesOf(field)); }
  WEFT_INLINE Floats Half(size_t field) const { return FromFloat16(HalvesOf(field)); }

  WEFT_INLINE Words Byte(size_t field) const {
    const auto row = [this](int lane) { return static_cast<uint32_t>(strip * kLanes + lane); };
    return LookUpBytes(block + kPanelRows * field, FromLanes<Words>(row)) & 0xFF;
  }

  WEFT_INLINE Halves HalvesOf(size_t field) const {
    return Load<Halves>(block + kPanelRows * field + strip * sizeof(Halves));
  }
};

}  // namespace weft::cpu::WEFT_ISA
