// The two steps of any product: preparing its input, and multiplying that by some matrices.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/loader.h"
#include "kernels/cuda/matmul/plan.h"
#include "kernels/cuda/runtime/stream.h"

namespace weft::cuda::matmul {

// Room for prepared tokens.
struct Slots {
  // Returns its size.
  absl::StatusOr<int64_t> Reserve(Stream& stream, int64_t most_slots, int64_t most_chunks);

  Buffer values;
  Buffer factors;
  int64_t count = 0;
  int64_t chunks = 0;  // Of all slots together.
};

// Which slot each row of the output comes from, and which expert it meets.
struct Assignment {
  Grouping grouping;
  int rows = 0;
  int used = 1;  // Rows for each token.
  Buckets buckets = {};
  Choices unsorted = {};
  int heads = 0;  // If there are any, row i meets matrix i % heads.
};

// It serves until its slots are prepared again.
struct Prepared {
  Assignment assignment;
  Activations activations;
  int64_t columns;
};

Prepared Prepare(Stream& stream, Path path, const ProductInput& input, const Assignment& assignment,
                 const Slots& slots);

// A product, and what becomes of its values.
struct Term {
  const Weights* weights;
  Matrix output;
  const float* bias = nullptr;
  Combine combine = Combine::kStore;
  float scale = 1;
  Activation activation = Activation::kSilu;
};

Operand OperandOf(const Term& term, const Prepared& input);

// Up to kMostOperands terms of one type and residence.
struct ProductLaunch {
  ProductLaunch(const Prepared& input, std::span<const Term> terms, bool paired);

  // `partials` is device memory, and may be empty.
  void Queue(Stream& stream, const Card& card, std::span<std::byte> partials) const;

  Placement placement;
  ProductArguments arguments;
  int strips = 0;  // For each expert, of all the terms.
};

}  // namespace weft::cuda::matmul
