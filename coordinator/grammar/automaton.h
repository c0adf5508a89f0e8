#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/grammar/grammar.h"

namespace weft::grammar {

// Follows a text through a grammar, byte by byte. It never takes a byte that leads to a dead end.
//
// A place in the grammar is a stack of rules in progress, and a text may be at several. Each set of
// places that comes up becomes a state of a deterministic automaton, which is built as it is used.
// So most bytes cost one look into a table. Not thread-safe.
class Automaton {
 public:
  using State = int32_t;
  static constexpr State kRejected = 0;
  // Unlike a State, this can outlast Forget. It is empty for kRejected.
  using Places = std::vector<int32_t>;

  Automaton(Grammar grammar, Rule root);

  // Until the first Forget.
  const Places& start() const { return start_; }
  State StateAt(const Places& places);
  const Places& PlacesOf(State state) const { return states_[state].places; }

  State Next(State state, uint8_t byte) {
    const State known = moves_[state][byte];
    return known != kUnknown ? known : FindNext(state, byte);
  }
  // Whether the text may end here, and whether it may go on.
  bool MayEnd(State state) const { return states_[state].may_end; }
  bool MayGoOn(State state) const { return !states_[state].readers.empty(); }

  // An ambiguous grammar can have exponentially many places. Once it has visited this many more,
  // or has too many to keep, the automaton is exhausted and its answers mean nothing.
  void AllowWork(int64_t places) { work_left_ = places; }
  bool exhausted() const;

  int64_t bytes() const { return state_bytes_ + std::ssize(frames_) * kBytesForAPlace; }
  // Drops every state, and the places that are not in use. Those that are get new numbers.
  void Forget(std::span<Places> in_use);

 private:
  static constexpr State kUnknown = -1;
  static constexpr int64_t kBytesForAPlace = 40;
  using Place = int32_t;
  static constexpr Place kEnd = -1;

  struct Frame {
    Rule rule;
    int32_t done;  // Of its bytes, parts or repetitions.
    Place after;
  };
  struct Expansion {
    Places places;
    Places readers;  // Those that `places` lead to, and that read a byte next.
    bool may_end = false;
  };

  Place PlaceOf(Frame frame);
  State FindNext(State state, uint8_t byte);
  Expansion Expand(const Places& places);
  void AddSuccessors(Frame frame, Places& successors);

  const Grammar grammar_;
  const std::vector<bool> satisfiable_;
  Places start_;
  int64_t work_left_ = 0;

  std::vector<Frame> frames_;  // By place. Stacks share the frames that they have in common.
  absl::flat_hash_map<std::tuple<Rule, int32_t, Place>, Place> places_;

  std::vector<Expansion> states_;
  std::vector<std::array<State, 256>> moves_;
  absl::flat_hash_map<Places, State> state_ids_;
  int64_t state_bytes_ = 0;
};

}  // namespace weft::grammar
