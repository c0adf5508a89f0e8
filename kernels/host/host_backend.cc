#include "kernels/host/host_backend.h"

#include <algorithm>

namespace weft {

void HostBackend::Upload(std::span<const std::byte> host, void* device) {
  std::copy(host.begin(), host.end(), static_cast<std::byte*>(device));
}

absl::Status HostBackend::Download(const void* device, std::span<std::byte> host) {
  std::copy_n(static_cast<const std::byte*>(device), host.size(), host.begin());
  return absl::OkStatus();
}

void HostBackend::GatherRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) {
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    std::copy_n(input.Row(rows[i]), input.columns, output.Row(i));
  }
}

void HostBackend::ScatterRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) {
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    std::copy_n(input.Row(i), input.columns, output.Row(rows[i]));
  }
}

void HostBackend::JoinRows(ConstMatrix left, ConstMatrix right, Matrix output) {
  for (int64_t row = 0; row < output.rows; ++row) {
    std::copy_n(left.Row(row), left.columns, output.Row(row));
    std::copy_n(right.Row(row), right.columns, output.Row(row) + left.columns);
  }
}

absl::StatusOr<std::vector<ChoiceResult>> HostBackend::Choose(
    ConstMatrix logits, std::span<const ChoiceRequest> requests) {
  std::vector<ChoiceResult> results(logits.rows);
  for (int64_t row = 0; row < logits.rows; ++row) {
    results[row] = chooser_.Choose({logits.Row(row), logits.Row(row + 1)}, requests[row]);
  }
  return results;
}

void HostBackend::CopyPages(const KvCache& cache) const {
  const int64_t bytes = cache.page_bytes();
  for (const SequenceRows& sequence : BatchOf(cache)) {
    if (sequence.copied_page == kNoPage) continue;
    std::copy_n(cache.data + sequence.copied_page * bytes, bytes,
                cache.data + sequence.pages[sequence.first_position / kPageTokens] * bytes);
  }
}

void HostBackend::CopyStates(const DeltaNet& layer) const {
  const int64_t bytes = layer.shape.state_bytes();
  for (const SequenceRows& sequence : trail_) {
    if (sequence.copied_page == kNoPage) continue;
    std::copy_n(layer.states + sequence.copied_page * bytes, bytes,
                layer.states + sequence.pages[0] * bytes);
  }
}

ConstMatrix HostBackend::Normed(const ProductInput& input) {
  if (input.norm_weight == nullptr) return input.rows;
  RmsNorm(input.rows, input.norm_weight, input.norm_epsilon, input.scratch);
  return input.scratch;
}

}  // namespace weft
