#include "kernels/cuda/delta_net/recurrence.h"

#include <algorithm>

#include "base/status.h"
#include "base/units.h"
#include "fmt/format.h"
#include "kernels/cuda/runtime/launch.h"

namespace weft::cuda {

absl::StatusOr<int64_t> Recurrence::ReserveWorkspace(const WorkspaceShape& shape) {
  const DeltaNetShape& net = shape.delta_net;
  if (net.value_heads == 0) return 0;
  if (std::ranges::count(delta_net::kHeadSizes, net.head_size) == 0 ||
      net.taps != delta_net::kTaps) {
    return Unimplemented(
        "no CUDA DeltaNet kernel for head size {} and {} taps: it takes {}, and {}", net.head_size,
        net.taps, fmt::join(delta_net::kHeadSizes, " or "), delta_net::kTaps);
  }
  most_sequences_ = shape.rows;
  sequences_.reserve(most_sequences_);
  const int64_t bytes = most_sequences_ * int64_t{sizeof(delta_net::Sequence)};
  WEFT_ASSIGN_OR_RETURN(uploaded_, stream_.Allocate(bytes));
  return bytes;
}

void Recurrence::SetTrail(Batch trail) {
  WEFT_CHECK(std::ssize(trail) <= most_sequences_);
  sequences_.clear();
  copies_ = false;
  for (const SequenceRows& sequence : trail) {
    WEFT_CHECK(std::max(sequence.tentative, sequence.accepted) <= kMostTentativeRows);
    sequences_.push_back({.first_row = static_cast<int32_t>(sequence.first_row),
                          .rows = static_cast<int32_t>(sequence.rows),
                          .state = sequence.pages[0],
                          .copied_state = sequence.copied_page,
                          .accepted = sequence.accepted,
                          .tentative = sequence.tentative,
                          .begins = sequence.first_position == 0});
    copies_ |= sequence.copied_page != kNoPage;
  }
  stream_.Upload(std::as_bytes(std::span(sequences_)), uploaded_.get());
}

void Recurrence::Run(const DeltaNet& layer, const DeltaNetInputs& inputs, Matrix output) {
  const int count = static_cast<int>(sequences_.size());
  if (count == 0) return;
  const auto launch = [&](const Kernel<delta_net::Arguments>& kernel, int64_t threads) {
    Launch(stream_, path_, kernel,
           {count, static_cast<int>(DivideRoundingUp(threads, kernel.threads))},
           {reinterpret_cast<delta_net::Sequence*>(uploaded_.get()), layer, inputs, output.data});
  };
  const DeltaNetShape& shape = layer.shape;
  if (copies_) launch(delta_net::CopyStatesKernel(), shape.state_bytes() / delta_net::kCopiedBytes);

  // Smaller blocks repeat more of the convolution, so they pay only on idle multiprocessors.
  Kernel<delta_net::Arguments> advance = delta_net::AdvanceKernel(shape.head_size);
  const int64_t threads = output.columns * delta_net::kColumnLanes;
  if (2 * count * threads / advance.threads <= stream_.gpu().multiprocessors) advance.threads /= 2;
  launch(advance, threads);
  launch(delta_net::KeepInputsKernel(), shape.inputs());
}

}  // namespace weft::cuda
