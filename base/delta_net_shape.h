// The sizes of a gated DeltaNet layer, and of the state that it keeps for a sequence.
#pragma once

#include <cstdint>

namespace weft {

// A recurrent state cannot be taken back. So it leaves out the rows of a draft, and keeps their
// inputs until the next step says how many stand. It has room for this many.
inline constexpr int kMostTentativeRows = 16;

struct DeltaNetShape {
  int key_heads = 0;
  int value_heads = 0;  // A multiple of them.
  int head_size = 0;
  int taps = 0;  // Of the convolution.
  // Value head h reads key head h % key_heads, instead of h / group().
  bool tiles_heads = false;

  constexpr int group() const { return value_heads / key_heads; }
  // A token's queries, keys and values, in that order.
  constexpr int64_t channels() const { return (int64_t{2} * key_heads + value_heads) * head_size; }
  // Those, and a strength and an interval for each value head.
  constexpr int64_t inputs() const { return channels() + int64_t{2} * value_heads; }
  constexpr int64_t memory_floats() const { return int64_t{value_heads} * head_size * head_size; }
  // The tokens whose inputs a state has room for: the convolution's, and then tentative ones.
  constexpr int kept_rows() const { return taps - 1 + kMostTentativeRows; }
  constexpr int64_t state_bytes() const {
    return (memory_floats() + kept_rows() * inputs() + 63) / 64 * 256;
  }
};

}  // namespace weft
