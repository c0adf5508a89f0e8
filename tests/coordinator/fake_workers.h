#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "base/token.h"
#include "gtest/gtest.h"
#include "tests/coordinator/fake_trails.h"
#include "weft/internal/step.pb.h"

namespace weft::testing {

// A trivial model: the next token is a hash of all the tokens before it, and of a salt. After an
// even first token it mostly repeats itself, so that drafts are often right.
inline Token NextToken(std::span<const Token> tokens, size_t salt = 0) {
  uint32_t hash = 7 + salt;
  for (const Token token : tokens) hash = (hash ^ token) * 16777619;
  if (tokens.size() >= 3 && tokens[0] % 2 == 0 && hash >> 29 != 0) return tokens[tokens.size() - 3];
  return static_cast<Token>((hash >> 8) % 200);
}

// Runs plans as workers would. Its cache holds tokens, and it reads a sequence's history back
// through the page table, so any mistake with pages changes what it generates.
class FakeWorkers {
 public:
  FakeWorkers() = default;
  explicit FakeWorkers(TrailShape trail) : trails_(trail) {}

  void Submit(internal::StepPlan plan) {
    std::set<int32_t> named;
    size_t table_entries = 0;
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      std::vector<int32_t>& pages = planned_pages_[sequence.slot()];
      if (sequence.has_setup()) pages.clear();
      for (const int32_t page : sequence.new_pages()) {
        const bool shared = pages.size() < sequence.setup().cached() / kPageTokens;
        for (const auto& step : in_flight_) EXPECT_TRUE(shared || !step.pages.contains(page));
        pages.push_back(page);
      }
      // A page that is being written is in one table only.
      for (size_t i = 0; i < pages.size(); ++i) {
        EXPECT_TRUE(named.insert(pages[i]).second || i < sequence.position() / kPageTokens);
      }
      table_entries += pages.size();
    }
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      if (sequence.setup().has_copied_page()) named.insert(sequence.setup().copied_page());
    }
    longest_tables_ = std::max(longest_tables_, table_entries);
    in_flight_.push_back({std::move(plan), named});
  }

  internal::StepResult RunOldest() {
    const internal::StepPlan plan = in_flight_.front().plan;
    in_flight_.pop_front();
    internal::StepResult result;
    result.set_step(plan.step());
    CopyPages(plan);
    trails_.Begin(plan);
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      Run(plan.step(), sequence, result);
    }
    return result;
  }

  size_t in_flight() const { return in_flight_.size(); }
  size_t longest_tables() const { return longest_tables_; }

 private:
  struct Slot {
    std::vector<int32_t> pages;
    std::map<uint64_t, Token> sampled;
    uint32_t choice = 0;
  };
  struct Step {
    internal::StepPlan plan;
    std::set<int32_t> pages;
  };

  // All at once, as on a GPU, so none may depend on another.
  void CopyPages(const internal::StepPlan& plan) {
    std::map<int32_t, int32_t> sources;
    for (const internal::SequenceStep& sequence : plan.sequences()) {
      if (!sequence.setup().has_copied_page()) continue;
      sources[sequence.new_pages(sequence.position() / kPageTokens)] =
          sequence.setup().copied_page();
    }
    for (const auto& [copy, source] : sources) {
      EXPECT_FALSE(sources.contains(source));
      cache_[copy] = cache_.at(source);
    }
  }

  void Run(uint64_t step, const internal::SequenceStep& sequence, internal::StepResult& result) {
    Slot& slot = slots_[sequence.slot()];
    if (sequence.has_setup()) slot = {.choice = sequence.setup().choice()};
    slot.pages.insert(slot.pages.end(), sequence.new_pages().begin(), sequence.new_pages().end());
    const auto cached = [&](size_t position) -> Token& {
      return cache_[slot.pages.at(position / kPageTokens)][position % kPageTokens];
    };
    for (int i = 0; i < sequence.setup().cached_tokens_size(); ++i) {
      EXPECT_EQ(cached(i), sequence.setup().cached_tokens(i));
    }
    size_t position = sequence.position();
    if (sequence.sampled_in_step() != 0) {
      cached(position++) = slot.sampled.at(sequence.sampled_in_step());
    }
    for (const Token token : sequence.tokens()) cached(position++) = token;
    std::vector<Token> tokens(position);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = cached(i);
    trails_.Run(sequence, tokens);

    for (const internal::Output& output : sequence.outputs()) {
      const auto history = std::span(tokens).first(sequence.position() + output.row() + 1);
      v1::TokenInfo& token = *result.add_outputs()->mutable_token();
      token.set_id(output.has_token() ? output.token()
                                      : NextToken(history, slot.choice + output.allowed().size()));
      token.set_logprob(static_cast<float>(NextToken(history)));
      if (output.sample() && sequence.drafted() == 0) slot.sampled[step] = token.id();
    }
  }

  std::map<uint32_t, std::vector<int32_t>> planned_pages_;
  FakeTrails trails_{TrailShape()};
  size_t longest_tables_ = 0;
  std::deque<Step> in_flight_;
  std::map<uint32_t, Slot> slots_;
  std::map<int32_t, std::array<Token, kPageTokens>> cache_;
};

}  // namespace weft::testing
