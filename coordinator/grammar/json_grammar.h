#pragma once

#include <span>
#include <string>
#include <vector>

#include "coordinator/grammar/grammar.h"

namespace weft::grammar {

struct Bounds {
  int32_t least = 0;
  int32_t most = kUnbounded;
};

// Adds JSON's syntax to a grammar. White space and digits come in bounded runs, since a model that
// is kept from the token it wants will otherwise fill its reply with them.
class JsonGrammar {
 public:
  struct Member {
    std::string name;
    Rule value;
    bool required = true;
  };

  explicit JsonGrammar(Grammar& grammar);

  Grammar& grammar() { return g_; }
  Rule space() const { return space_; }
  Rule boolean() const { return boolean_; }
  Rule integer() const { return integer_; }
  Rule number() const { return number_; }
  Rule value() const { return value_; }

  // The length is in characters.
  Rule String(Bounds length);
  Rule Quoted(Rule text) { return g_.Sequence({quote_, text, quote_}); }
  Rule Array(std::vector<Rule> first_items, Rule other_items, Bounds count);
  // With these members only, and in this order.
  Rule Object(std::span<const Member> members);
  // An object with any keys.
  Rule Map(Rule values);

 private:
  Rule Enclosed(std::string_view brackets, Rule contents, bool may_be_empty);

  Grammar& g_;
  const Rule space_;
  const Rule comma_ = g_.Sequence({g_.Literal(","), space_});
  const Rule colon_ = g_.Sequence({g_.Literal(":"), g_.Optional(g_.Literal(" "))});
  const Rule quote_ = g_.Literal("\"");
  const Rule boolean_ = g_.Choice({g_.Literal("true"), g_.Literal("false")});
  const Rule character_;
  const Rule integer_;
  const Rule number_;
  const Rule value_ = g_.Never();
};

}  // namespace weft::grammar
