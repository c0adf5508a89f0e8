// Products in which each row meets its own matrix of a stack: its expert's or its head's. The host
// never learns which expert, so the launches depend only on the counts.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/cuda/matmul/launches.h"

namespace weft::cuda::matmul {

class GroupedProducts {
 public:
  GroupedProducts(Stream& stream, const Card& card) : stream_(stream), card_(card) {}

  // It returns the size, without the slots and their chunks that inputs need.
  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape);
  int64_t most_slots() const { return most_slots_; }
  int64_t most_chunks() const { return most_chunks_; }

  // Each serves until the next call of either.
  Assignment Assign(const Routes& routes, const ExpertWeights& experts);
  // For at most HeadPassTokens.
  Assignment AssignHeads(int64_t tokens, int heads) const;
  // One term, or a pair.
  void Multiply(const Prepared& input, std::span<const Term> terms, bool paired);

 private:
  void MultiplyInBands(ProductLaunch launch, std::span<const Term> terms);

  Stream& stream_;
  const Card card_;
  WorkspaceShape shape_;
  int64_t most_slots_ = 0;
  int64_t most_chunks_ = 0;
  Buffer bucket_memory_;
  Buckets buckets_ = {};
  int64_t band_bytes_ = 0;
  Buffer band_;
};

}  // namespace weft::cuda::matmul
