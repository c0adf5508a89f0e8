#include "coordinator/grammar/json_grammar.h"

#include <algorithm>

#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft::grammar {
namespace {

Rule Space(Grammar& g) {
  const Rule line_break = g.Sequence({g.Literal("\n"), g.Repeat(g.OneOf(" \t"), 0, 40)});
  return g.Optional(g.Choice({g.Literal(" "), line_break}));
}

// Well-formed UTF-8 beyond ASCII, from table 3-7 of the Unicode standard.
Rule WideCharacter(Grammar& g) {
  const Rule tail = g.OneOf("\x80-\xBF");
  return g.Choice({
      g.Sequence({g.OneOf("\xC2-\xDF"), tail}),
      g.Sequence({g.OneOf("\xE0"), g.OneOf("\xA0-\xBF"), tail}),
      g.Sequence({g.OneOf("\xE1-\xEC\xEE\xEF"), tail, tail}),
      g.Sequence({g.OneOf("\xED"), g.OneOf("\x80-\x9F"), tail}),
      g.Sequence({g.OneOf("\xF0"), g.OneOf("\x90-\xBF"), tail, tail}),
      g.Sequence({g.OneOf("\xF1-\xF3"), tail, tail, tail}),
      g.Sequence({g.OneOf("\xF4"), g.OneOf("\x80-\x8F"), tail, tail}),
  });
}

// What follows "\u". Surrogates come only in pairs, which are one character.
Rule CodePoint(Grammar& g) {
  const Rule hex = g.OneOf("0-9a-fA-F");
  const Rule d = g.OneOf("dD");
  return g.Choice({
      g.Sequence({g.OneOf("0-9a-cefA-CEF"), hex, hex, hex}),
      g.Sequence({d, g.OneOf("0-7"), hex, hex}),
      g.Sequence(
          {d, g.OneOf("89abAB"), hex, hex, g.Literal("\\u"), d, g.OneOf("c-fC-F"), hex, hex}),
  });
}

Rule Character(Grammar& g) {
  const Rule escape = g.Choice({g.OneOf("\"\\/bfnrt"), g.Sequence({g.Literal("u"), CodePoint(g)})});
  return g.Choice({g.OneOf(BytesOf(" -\x7F") & ~BytesOf("\"\\")), WideCharacter(g),
                   g.Sequence({g.Literal("\\"), escape})});
}

Rule Integer(Grammar& g) {
  const Rule positive = g.Sequence({g.OneOf("1-9"), g.Repeat(g.OneOf("0-9"), 0, 17)});
  return g.Sequence({g.Optional(g.Literal("-")), g.Choice({g.Literal("0"), positive})});
}

Rule Number(Grammar& g, Rule integer) {
  const Rule digit = g.OneOf("0-9");
  const Rule fraction = g.Sequence({g.Literal("."), g.Repeat(digit, 1, 17)});
  const Rule exponent =
      g.Sequence({g.OneOf("eE"), g.Optional(g.OneOf("+-")), g.Repeat(digit, 1, 2)});
  return g.Sequence({integer, g.Optional(fraction), g.Optional(exponent)});
}

}  // namespace

JsonGrammar::JsonGrammar(Grammar& grammar)
    : g_(grammar),
      space_(Space(g_)),
      character_(Character(g_)),
      integer_(Integer(g_)),
      number_(Number(g_, integer_)) {
  for (const Rule kind :
       {g_.Literal("null"), boolean_, number_, String({}), Array({}, value_, {}), Map(value_)}) {
    g_.AddAlternative(value_, kind);
  }
}

Rule JsonGrammar::String(Bounds length) {
  return Quoted(g_.Repeat(character_, length.least, length.most));
}

Rule JsonGrammar::Array(std::vector<Rule> first_items, Rule other_items, Bounds count) {
  if (count.least > count.most) return g_.Never();
  if (count.most == 0) return g_.Literal("[]");
  if (first_items.empty()) first_items.push_back(other_items);
  const auto first = static_cast<int32_t>(std::min<int64_t>(std::ssize(first_items), count.most));
  Rule rest = g_.Repeat(g_.Sequence({comma_, other_items}), std::max(count.least - first, 0),
                        count.most == kUnbounded ? kUnbounded : count.most - first);
  for (int32_t i = first - 1; i > 0; --i) {
    rest = g_.Sequence({comma_, first_items[i], rest});
    if (i >= count.least) rest = g_.Optional(rest);
  }
  return Enclosed("[]", g_.Sequence({first_items[0], rest}), count.least == 0);
}

Rule JsonGrammar::Object(std::span<const Member> members) {
  // The members from one on: as the first of the object, and after an earlier one.
  Rule first = g_.Never();
  Rule later = g_.Empty();
  for (auto member = members.rbegin(); member != members.rend(); ++member) {
    const Rule present =
        g_.Sequence({g_.Literal(ToText(member->name)), colon_, member->value, later});
    const Rule after_comma = g_.Sequence({comma_, present});
    first = member->required ? present : g_.Choice({present, first});
    later = member->required ? after_comma : g_.Choice({after_comma, later});
  }
  return Enclosed("{}", first, std::ranges::none_of(members, &Member::required));
}

Rule JsonGrammar::Map(Rule values) {
  const Rule member = g_.Sequence({String({}), colon_, values});
  const Rule others = g_.Repeat(g_.Sequence({comma_, member}), 0, kUnbounded);
  return Enclosed("{}", g_.Sequence({member, others}), /*may_be_empty=*/true);
}

Rule JsonGrammar::Enclosed(std::string_view brackets, Rule contents, bool may_be_empty) {
  const Rule full = g_.Sequence({g_.Literal(brackets.substr(0, 1)), space_, contents, space_,
                                 g_.Literal(brackets.substr(1))});
  return may_be_empty ? g_.Choice({full, g_.Literal(brackets)}) : full;
}

}  // namespace weft::grammar
