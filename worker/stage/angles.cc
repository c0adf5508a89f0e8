#include "worker/stage/angles.h"

namespace weft {

StepAngles::StepAngles(WeightLoader& loader, const ModelSpec& spec, int step_tokens)
    : pairing_(spec.rope.pairs_halves ? RopePairing::kHalves : RopePairing::kAdjacent),
      columns_(int64_t{2} * spec.rope.pairs),
      staged_(step_tokens * columns_) {
  const std::vector<float> divisors = loader.LoadOnHost(spec.rope_divisors);
  ropes_.emplace_back(spec.rope, divisors);
  if (spec.window_rope) ropes_.emplace_back(*spec.window_rope, divisors);
}

void StepAngles::Upload(Backend& backend, Batch batch, float* tables) {
  const auto table =
      std::span(staged_).first((batch.back().first_row + batch.back().rows) * columns_);
  for (const RopeAngles& rope : ropes_) {
    for (const SequenceRows& sequence : batch) {
      for (int64_t i = 0; i < sequence.rows; ++i) {
        rope.Write(sequence.first_position + i,
                   table.subspan((sequence.first_row + i) * columns_, columns_));
      }
    }
    backend.Upload(std::as_bytes(table), tables);
    tables += staged_.size();
  }
}

Rope StepAngles::Of(const float* tables, int64_t rows, bool for_windows) const {
  const size_t index = for_windows ? ropes_.size() - 1 : 0;
  return {pairing_, {tables + index * staged_.size(), rows, columns_}};
}

}  // namespace weft
