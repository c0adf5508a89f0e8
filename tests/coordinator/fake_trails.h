#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <vector>

#include "base/token.h"
#include "gtest/gtest.h"
#include "model/footprint.h"
#include "weft/internal/step.pb.h"

namespace weft::testing {

// The layers with windows or states, for FakeWorkers. Where they would have keys or a state, they
// have a hash of all the tokens so far, and each step checks what it reads.
class FakeTrails {
 public:
  explicit FakeTrails(TrailShape shape) : shape_(shape) {}

  // The step's copies come first, and all at once.
  void Begin(const internal::StepPlan& plan) {
    if (shape_.pages == 0) return;
    std::map<int32_t, int32_t> sources;
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      std::vector<int32_t>& table = tables_[sequence.slot()];
      if (sequence.has_setup()) table.assign(sequence.setup().first_trail_page(), kNoPage);
      for (const int32_t page : sequence.new_trail_pages()) {
        EXPECT_LT(page, shape_.pages);
        table.push_back(page);
      }
      if (!sequence.has_copied_trail_page()) continue;
      const int32_t copy =
          shape_.is_recurrent ? table.back() : table.at(sequence.position() / kPageTokens);
      sources[copy] = sequence.copied_trail_page();
    }
    for (const auto& [copy, source] : sources) {
      EXPECT_FALSE(sources.contains(source));
      pages_[copy] = pages_.at(source);
    }
  }

  // `tokens` end with the step's.
  void Run(const internal::SequenceStep& sequence, std::span<const Token> tokens) {
    if (shape_.pages == 0) return;
    std::vector<uint32_t> hashes(tokens.size());
    std::inclusive_scan(
        tokens.begin(), tokens.end(), hashes.begin(),
        [](uint32_t hash, uint32_t token) { return (hash ^ token) * 16777619; }, uint32_t{7});
    shape_.is_recurrent ? AdvanceState(sequence, hashes) : SlideWindow(sequence, hashes);
  }

 private:
  // A state has the hash of its committed tokens, and then of each drafted one.
  void AdvanceState(const internal::SequenceStep& sequence, std::span<const uint32_t> hashes) {
    std::vector<uint32_t>& state = pages_[tables_[sequence.slot()].back()];
    size_t& committed = committed_[sequence.slot()];
    if (sequence.has_setup()) committed = sequence.position();
    if (sequence.position() > 0) {
      EXPECT_EQ(state.at(sequence.position() - committed), hashes[sequence.position() - 1]);
    }
    EXPECT_LE(sequence.drafted(), kMostTentativeRows);
    committed = hashes.size() - sequence.drafted();
    state.assign(hashes.end() - sequence.drafted() - 1, hashes.end());
  }

  void SlideWindow(const internal::SequenceStep& sequence, std::span<const uint32_t> hashes) {
    const std::vector<int32_t>& table = tables_[sequence.slot()];
    const int64_t first = sequence.position();
    int wrong = 0;
    for (int64_t i = std::max<int64_t>(first + 1 - shape_.window, 0); i < std::ssize(hashes); ++i) {
      std::vector<uint32_t>& page = pages_[table.at(i / kPageTokens)];
      page.resize(kPageTokens);
      if (i >= first) page[i % kPageTokens] = hashes[i];
      if (page[i % kPageTokens] != hashes[i]) ++wrong;
    }
    EXPECT_EQ(wrong, 0);
  }

  TrailShape shape_;
  std::map<uint32_t, std::vector<int32_t>> tables_;
  std::map<uint32_t, size_t> committed_;
  std::map<int32_t, std::vector<uint32_t>> pages_;
};

}  // namespace weft::testing
