// From the sums of segments to the output. Every form ends here, so they round alike.
#pragma once

#include "kernels/cuda/device/logistic.h"
#include "kernels/cuda/matmul/work.h"

namespace weft::cuda::matmul {

// Blocks fetch these early and keep them in shared memory, so that the end waits for nothing.
struct alignas(8) RowTerm {
  float factor = 0;
  float bias = 0;
};
struct alignas(8) TokenTerm {
  float factor = 0;
  int output_row = -1;  // Negative if the slot is padding.
};

// The factor is a power of two, so taking in the product's scale does not round it.
WEFT_DEVICE RowTerm TermOf(const Operand& operand, int stack_row, int own_row) {
  const bool counts = static_cast<uint32_t>(own_row) < static_cast<uint32_t>(operand.rows);
  const float bias = operand.bias != nullptr && counts ? operand.bias[stack_row] : 0;
  return {operand.row_factors[stack_row] * operand.scale, bias * operand.scale};
}

// Of the block's `row`. It reads only weights.
WEFT_DEVICE RowTerm LoadRowTerm(const ProductArguments& a, int expert, int first_strip, int row) {
  const Strip strip = FindStrip(a, expert, first_strip + row / kStripRows);
  return TermOf(a.operands[strip.operand], strip.index * kStripRows + row % kStripRows,
                strip.first_row + row % kStripRows);
}

WEFT_DEVICE TokenTerm LoadTokenTerm(const ProductArguments& a, const Tokens& tokens, int token) {
  if (token >= tokens.count) return {};
  const int slot = tokens.first_slot + token;
  const int32_t* choices = a.buckets.choice_of_slot;
  return {a.activations.factors[slot], choices == nullptr ? slot : choices[slot]};
}

WEFT_DEVICE float Scaled(float sum, float token_factor, RowTerm row) {
  return sum * token_factor * row.factor + row.bias;
}

WEFT_DEVICE float Gated(const Gate& rule, float gate, float value) {
  const float g = fminf(gate, rule.limit);
  const float u = fmaxf(fminf(value, rule.limit), -rule.limit) + rule.shift;
  const float gated = g * Logistic(g * fmaf(rule.cubic * g, g, rule.linear)) * u;
  // What is not finite must not be capped away.
  return fmaf(gate, 0, fmaf(value, 0, gated));
}

// A block's sums as the tensor cores leave them, [segment][strip][octet][lane]. Lane 4 g + t has
// rows g and g + 8 by tokens 2 t and 2 t + 1.
struct Sums {
  const Floats<4>* data;
  int segments;
  int strips;
  int octets;
};

// There are at most kSegments segments, and a warp works on kOctets octets of a strip at once.
template <int kSegments, int kOctets>
class Epilogue {
 public:
  WEFT_DEVICE Epilogue(const Sums& sums, const RowTerm* rows, const TokenTerm* tokens)
      : sums_(sums), rows_(rows), tokens_(tokens) {}

  // The block's warps share out its first `strips` strips, a power of two, by `octets` octets. Of
  // a pair of strips, the second stands for both.
  WEFT_DEVICE void Write(const ProductArguments& a, int expert, int first_strip, int strips,
                         int octets) const {
    const int pairing = a.paired ? 1 : 0;
    // Units go through the strips, or pairs, and then the octets. Shifts stand in for divisions.
    const int last_owner = (strips >> pairing) - 1;
    const int owner_bits = CountOnes(last_owner);
    WEFT_NO_UNROLL
    for (int unit = Warp();; unit += BlockThreads() >> 5) {
      const int first_octet = (unit >> owner_bits) * kOctets;
      if (first_octet >= octets) return;
      const int owner = unit & last_owner;
      const int strip = a.paired ? 2 * owner + 1 : owner;
      WriteStrip(a, FindStrip(a, expert, first_strip + strip), strip, first_octet);
    }
  }

 private:
  static constexpr int kCount = 4 * kOctets;

  static WEFT_DEVICE int Row(int i) { return Lane() / 4 + i / 2 % 2 * 8; }
  static WEFT_DEVICE int Token(int first_octet, int i) {
    return (first_octet + i / 4) * kOctet + Lane() % 4 * 2 + i % 2;
  }

  // All that it reads is requested before anything is written.
  WEFT_DEVICE void WriteStrip(const ProductArguments& a, const Strip& found, int strip,
                              int first_octet) const {
    const Operand& operand = a.operands[found.operand];
    const int first_row = found.first_row + Row(0);
    float* outputs[kCount];
    bool counts[kCount];
    WEFT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int token = tokens_[Token(first_octet, i)].output_row;
      const uint32_t row = found.first_row + Row(i);  // Negative ones become huge.
      counts[i] = token >= 0 && row < static_cast<uint32_t>(operand.rows);
      outputs[i] = (operand.output + first_row) + int64_t{token} * operand.rows + i / 2 % 2 * 8;
    }

    float earlier[kCount] = {};
    if (a.paired) {
      Values(strip - 1, first_octet, earlier);
    } else if (operand.combine != Combine::kStore) {
      WEFT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (counts[i]) earlier[i] = *outputs[i];
      }
    }
    float values[kCount];
    Values(strip, first_octet, values);
    if (operand.combine == Combine::kGate) {
      WEFT_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] = Gated(operand.gate, earlier[i], values[i]);
    } else {
      WEFT_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] += earlier[i];
    }
    WEFT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (counts[i]) *outputs[i] = values[i];
    }
  }

  WEFT_DEVICE void Values(int strip, int first_octet, float (&values)[kCount]) const {
    WEFT_UNROLL
    for (int octet = 0; octet < kOctets; ++octet) {
      const Floats<4> total = Total(strip, first_octet + octet);
      WEFT_UNROLL
      for (int i = 4 * octet; i < 4 * octet + 4; ++i) {
        values[i] = Scaled(total.at[i % 4], tokens_[Token(first_octet, i)].factor,
                           rows_[strip * kStripRows + Row(i)]);
      }
    }
  }

  // Segments that are not there add zero, which changes nothing.
  WEFT_DEVICE Floats<4> Total(int strip, int octet) const {
    const Floats<4>* first = sums_.data + (strip * sums_.octets + octet) * kWarpLanes + Lane();
    Floats<4> terms[kSegments] = {};
    WEFT_UNROLL
    for (int s = 0; s < kSegments; ++s) {
      if (s < sums_.segments) terms[s] = first[s * sums_.strips * sums_.octets * kWarpLanes];
    }
    Floats<4> total = {};
    WEFT_UNROLL
    for (int i = 0; i < 4 * kSegments; ++i) total.at[i % 4] += terms[i / 4].at[i % 4];
    return total;
  }

  const Sums sums_;
  const RowTerm* const rows_;
  const TokenTerm* const tokens_;
};

}  // namespace weft::cuda::matmul
