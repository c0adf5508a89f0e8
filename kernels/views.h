// The plain values that kernels take. None of them owns memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/kv_type.h"
#include "base/token.h"

namespace weft {

// Activations in a back end's memory: dense, row-major f32 with a row for each token.
template <typename Element>
struct BasicMatrix {
  Element* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;

  Element* Row(int64_t row) const { return data + row * columns; }
  BasicMatrix Rows(int64_t first, int64_t count) const { return {Row(first), count, columns}; }
  // The same elements in rows of another length, such as one row for each head.
  BasicMatrix Reshaped(int64_t length) const { return {data, rows * columns / length, length}; }
  // As a template, because nvcc warns of a conversion from a type to itself.
  template <typename Other>
  operator BasicMatrix<const Other>() const {
    return {data, rows, columns};
  }
};
using Matrix = BasicMatrix<float>;
using ConstMatrix = BasicMatrix<const float>;

// Consecutive tokens of one sequence, in consecutive rows of a step's activations.
struct SequenceRows {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t first_position = 0;
  std::span<const int32_t> pages;  // Host memory. Covers every position up to the last row's.
  // The first row's page starts as a copy of this one. No step both copies a page and copies to it.
  int32_t copied_page = kNoPage;
  // Only recurrent layers read these. The last rows may be a draft, which is computed but not
  // committed, and the step first commits as many rows of the previous draft as have been accepted.
  int tentative = 0;
  int accepted = 0;
};

// The sequences of one step, in the order of their rows.
using Batch = std::span<const SequenceRows>;

// A batch's first sequence and its siblings, such as a request's beams: those next to it that, like
// it, have one row, at its position, and start with its pages. Attention reads what they share
// once.
inline Batch FirstSiblings(Batch batch) {
  const SequenceRows& first = batch.front();
  size_t count = 1;
  while (first.rows == 1 && count < batch.size() && batch[count].rows == 1 &&
         batch[count].first_position == first.first_position &&
         batch[count].pages.front() == first.pages.front()) {
    ++count;
  }
  return batch.first(count);
}

// One layer's keys and values, in a back end's memory. The layout inside a page is the
// back end's own. A page's unused positions may hold anything that an earlier owner left, NaN too.
struct KvCache {
  std::byte* data = nullptr;
  int kv_heads = 0;
  int head_size = 0;
  KvType type = KvType::kF16;
  // A latent cache has one KV head, and only keys: a value is this many last elements of its key.
  int latent_size = 0;
  bool trails = false;  // Its pages are the trail's, and not the batch's.

  int value_size() const { return latent_size > 0 ? latent_size : head_size; }
  int64_t page_bytes() const {
    return int64_t{latent_size > 0 ? 1 : 2} * kv_heads * kPageTokens * KvBytes(type, head_size);
  }
};

// Which two elements of a head form a rotated pair.
enum class RopePairing {
  kAdjacent,  // 2i and 2i + 1.
  kHalves,    // i and i + pairs.
};

// A row of `angles` holds a token's `pairs` cosines and then its `pairs` sines. Elements of a head
// from 2 * pairs on are left as they are.
struct Rope {
  RopePairing pairing = RopePairing::kAdjacent;
  ConstMatrix angles;
};

// A score is scale * (query . key), then soft_cap * tanh(score / soft_cap) if there is a cap.
struct AttentionScores {
  float scale = 1;
  float soft_cap = 0;
  int window = 0;  // A query sees only this many positions, its own the last. 0 means all.
  // If given, each query head's softmax has one more score, whose value is zeros.
  const float* sinks = nullptr;
};

// What becomes of a target's element t, given an operand's x.
enum class Elementwise {
  kAdd,          // t + scale * x.
  kSigmoidGate,  // t * sigmoid(x).
  kSiluGate,     // t * x * sigmoid(x).
  kTanh,         // scale * tanh(x).
};

}  // namespace weft
