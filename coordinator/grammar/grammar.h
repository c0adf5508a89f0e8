// Constrained decoding. A Grammar describes the bytes that a reply may be, its Automaton follows a
// reply through it, and a Constraint turns each of the automaton's states into a mask of tokens.
#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::grammar {

using Rule = int32_t;
using ByteSet = std::bitset<256>;

inline constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

// From a list of bytes and ranges, such as "a-f0-9_". A dash at the end is itself.
ByteSet BytesOf(std::string_view list);

// A context-free grammar over bytes, built from the leaves up. It must not be left-recursive.
class Grammar {
 public:
  enum class Kind { kLiteral, kOneOf, kSequence, kChoice, kRepeat };
  struct Definition {
    Kind kind;
    std::string literal;
    ByteSet bytes;
    std::vector<Rule> parts;
    int32_t least = 0;
    int32_t most = 0;
  };

  Rule Literal(std::string_view text);
  Rule OneOf(const ByteSet& bytes) { return Add({.kind = Kind::kOneOf, .bytes = bytes}); }
  Rule OneOf(std::string_view list) { return OneOf(BytesOf(list)); }
  Rule Sequence(std::vector<Rule> parts);
  Rule Choice(std::vector<Rule> parts);
  Rule Repeat(Rule part, int32_t least, int32_t most);
  Rule Optional(Rule part) { return Repeat(part, 0, 1); }
  Rule Empty() { return Sequence({}); }

  // A rule that matches nothing at all, until it is given alternatives. These may refer to it.
  Rule Never() { return Choice({}); }
  void AddAlternative(Rule choice, Rule part) { rules_[choice].parts.push_back(part); }

  // Any text up to and including the first of `markers`, and then `rest`. With `may_end`, also any
  // text that has none of them.
  Rule Through(std::span<const std::string_view> markers, Rule rest, bool may_end);

  const Definition& operator[](Rule rule) const { return rules_[rule]; }
  size_t size() const { return rules_.size(); }

  // For each rule, whether any text matches it.
  std::vector<bool> Satisfiable() const;

 private:
  Rule Add(Definition definition);

  std::vector<Definition> rules_;
};

}  // namespace weft::grammar
