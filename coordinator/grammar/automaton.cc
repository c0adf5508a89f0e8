#include "coordinator/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/units.h"

namespace weft::grammar {
namespace {

constexpr size_t kMostPlaces = 1 << 21;
constexpr int64_t kMostStateBytes = 64 * kMiB;

}  // namespace

Automaton::Automaton(Grammar grammar, Rule root)
    : grammar_(std::move(grammar)), satisfiable_(grammar_.Satisfiable()) {
  if (satisfiable_[root]) start_ = {PlaceOf({root, 0, kEnd})};
  StateAt({});
}

bool Automaton::exhausted() const {
  return work_left_ < 0 || frames_.size() > kMostPlaces || state_bytes_ > kMostStateBytes;
}

void Automaton::Forget(std::span<Places> in_use) {
  const std::vector<Frame> old = std::exchange(frames_, {});
  places_.clear();
  absl::flat_hash_map<Place, Place> renumbered = {{kEnd, kEnd}};
  for (Places& places : in_use) {
    for (Place& place : places) {
      Places stack;
      for (Place next = place; !renumbered.contains(next); next = old[next].after)
        stack.push_back(next);
      for (auto next = stack.rbegin(); next != stack.rend(); ++next) {
        const auto [rule, done, after] = old[*next];
        const Place again = PlaceOf({rule, done, renumbered.at(after)});
        renumbered[*next] = again;
      }
      place = renumbered.at(place);
    }
    std::ranges::sort(places);
  }
  states_.clear();
  moves_.clear();
  state_ids_.clear();
  state_bytes_ = 0;
  StateAt({});
}

Automaton::Place Automaton::PlaceOf(Frame frame) {
  const auto [entry, is_new] =
      places_.try_emplace({frame.rule, frame.done, frame.after}, frames_.size());
  if (is_new) frames_.push_back(frame);
  return entry->second;
}

Automaton::State Automaton::StateAt(const Places& places) {
  const auto [entry, is_new] = state_ids_.try_emplace(places, states_.size());
  if (is_new) {
    const Expansion& added = states_.emplace_back(Expand(places));
    moves_.emplace_back().fill(kUnknown);
    state_bytes_ += sizeof(moves_[0]) + sizeof(Place) * (2 * places.size() + added.readers.size());
  }
  return entry->second;
}

Automaton::State Automaton::FindNext(State state, uint8_t byte) {
  if (exhausted()) return kRejected;
  work_left_ -= std::ssize(states_[state].readers);
  Places places;
  for (const Place reader : states_[state].readers) {
    const auto [id, done, after] = frames_[reader];
    const Grammar::Definition& rule = grammar_[id];
    if (rule.kind == Grammar::Kind::kOneOf) {
      if (rule.bytes[byte]) places.push_back(after);
    } else if (static_cast<uint8_t>(rule.literal[done]) == byte) {
      places.push_back(done + 1 < std::ssize(rule.literal) ? PlaceOf({id, done + 1, after})
                                                           : after);
    }
  }
  std::ranges::sort(places);
  places.erase(std::unique(places.begin(), places.end()), places.end());
  const State next = StateAt(places);
  return moves_[state][byte] = next;
}

Automaton::Expansion Automaton::Expand(const Places& places) {
  Expansion expansion = {.places = places};
  absl::flat_hash_set<Place> visited;
  for (Places pending = places; !pending.empty() && !exhausted(); --work_left_) {
    const Place place = pending.back();
    pending.pop_back();
    if (!visited.insert(place).second) continue;
    if (place == kEnd) {
      expansion.may_end = true;
    } else if (const Grammar::Kind kind = grammar_[frames_[place].rule].kind;
               kind == Grammar::Kind::kLiteral || kind == Grammar::Kind::kOneOf) {
      expansion.readers.push_back(place);
    } else {
      AddSuccessors(frames_[place], pending);
    }
  }
  return expansion;
}

// A rule's last part takes the place of its frame, and a repetition stops counting once its bounds
// are behind it. So a loop in the grammar comes back to the same place.
void Automaton::AddSuccessors(Frame frame, Places& successors) {
  const auto [id, done, after] = frame;
  const Grammar::Definition& rule = grammar_[id];
  const auto enter = [&](Rule part, Place then) {
    if (satisfiable_[part]) successors.push_back(PlaceOf({part, 0, then}));
  };
  if (rule.kind == Grammar::Kind::kChoice) {
    for (const Rule part : rule.parts) enter(part, after);
  } else if (rule.kind == Grammar::Kind::kRepeat) {
    if (done >= rule.least) successors.push_back(after);
    const int32_t next = rule.most == kUnbounded && done >= rule.least ? done : done + 1;
    if (done < rule.most)
      enter(rule.parts[0], next < rule.most ? PlaceOf({id, next, after}) : after);
  } else if (rule.parts.empty()) {
    successors.push_back(after);
  } else {
    enter(rule.parts[done],
          done + 1 < std::ssize(rule.parts) ? PlaceOf({id, done + 1, after}) : after);
  }
}

}  // namespace weft::grammar
