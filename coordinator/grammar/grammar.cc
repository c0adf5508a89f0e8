#include "coordinator/grammar/grammar.h"

#include <map>
#include <utility>

namespace weft::grammar {
namespace {

// How many of its parts must be satisfiable for a rule to be.
size_t PartsNeeded(const Grammar::Definition& rule) {
  switch (rule.kind) {
    case Grammar::Kind::kLiteral:
      return 0;
    case Grammar::Kind::kOneOf:
      return rule.bytes.any() ? 0 : 1;
    case Grammar::Kind::kSequence:
      return rule.parts.size();
    case Grammar::Kind::kRepeat:
      return rule.least == 0 ? 0 : 1;
    case Grammar::Kind::kChoice:
      break;
  }
  return 1;
}

}  // namespace

ByteSet BytesOf(std::string_view list) {
  ByteSet bytes;
  while (!list.empty()) {
    const size_t last = list.size() >= 3 && list[1] == '-' ? 2 : 0;
    for (int byte = static_cast<uint8_t>(list[0]); byte <= static_cast<uint8_t>(list[last]);
         ++byte) {
      bytes.set(byte);
    }
    list.remove_prefix(last + 1);
  }
  return bytes;
}

Rule Grammar::Add(Definition definition) {
  rules_.push_back(std::move(definition));
  return static_cast<Rule>(rules_.size() - 1);
}

Rule Grammar::Literal(std::string_view text) {
  return text.empty() ? Empty() : Add({.kind = Kind::kLiteral, .literal = std::string(text)});
}

Rule Grammar::Sequence(std::vector<Rule> parts) {
  return Add({.kind = Kind::kSequence, .parts = std::move(parts)});
}

Rule Grammar::Choice(std::vector<Rule> parts) {
  return Add({.kind = Kind::kChoice, .parts = std::move(parts)});
}

Rule Grammar::Repeat(Rule part, int32_t least, int32_t most) {
  if (least > most) return Never();
  return Add({.kind = Kind::kRepeat, .parts = {part}, .least = least, .most = most});
}

// A finite automaton, whose states are the longest end of the text that starts a marker.
Rule Grammar::Through(std::span<const std::string_view> markers, Rule rest, bool may_end) {
  std::map<std::string_view, Rule> states;
  for (const std::string_view marker : markers) {
    for (size_t size = 0; size < marker.size(); ++size) states[marker.substr(0, size)] = Never();
  }
  for (const std::string_view marker : markers) states[marker] = rest;

  for (const auto& [seen, state] : states) {
    if (state == rest) continue;
    std::map<Rule, ByteSet> moves;
    for (int byte = 0; byte < 256; ++byte) {
      std::string text = std::string(seen) + static_cast<char>(byte);
      while (!states.contains(text)) text.erase(0, 1);
      moves[states.at(text)].set(byte);
    }
    for (const auto& [next, bytes] : moves) AddAlternative(state, Sequence({OneOf(bytes), next}));
    if (may_end) AddAlternative(state, Empty());
  }
  return states.at("");
}

std::vector<bool> Grammar::Satisfiable() const {
  std::vector<std::vector<Rule>> users(size());
  std::vector<size_t> needed(size());
  std::vector<Rule> news;
  for (Rule rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Rule part : rules_[rule].parts) users[part].push_back(rule);
    needed[rule] = PartsNeeded(rules_[rule]);
    if (needed[rule] == 0) news.push_back(rule);
  }
  std::vector<bool> satisfiable(size());
  while (!news.empty()) {
    const Rule rule = news.back();
    news.pop_back();
    satisfiable[rule] = true;
    for (const Rule user : users[rule]) {
      if (needed[user] > 0 && --needed[user] == 0) news.push_back(user);
    }
  }
  return satisfiable;
}

}  // namespace weft::grammar
