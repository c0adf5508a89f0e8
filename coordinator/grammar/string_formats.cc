#include "coordinator/grammar/string_formats.h"

#include "fmt/core.h"

namespace weft::grammar {
namespace {

// Those from `least` to `most` that are a multiple of `step` above it, in two digits.
Rule TwoDigits(Grammar& g, int least, int most, int step = 1) {
  std::vector<Rule> numbers;
  for (int n = least; n <= most; n += step) numbers.push_back(g.Literal(fmt::format("{:02}", n)));
  return g.Choice(std::move(numbers));
}

// As in RFC 3339, from the year 1000 on.
Rule Date(Grammar& g) {
  const Rule dash = g.Literal("-");
  const Rule century = TwoDigits(g, 10, 99);
  const Rule long_months =
      g.Choice({TwoDigits(g, 1, 7, /*step=*/2), TwoDigits(g, 8, 12, /*step=*/2)});
  const Rule common_day = g.Choice({
      g.Sequence({TwoDigits(g, 1, 12), dash, TwoDigits(g, 1, 28)}),
      g.Sequence({g.Choice({g.Literal("01"), TwoDigits(g, 3, 12)}), dash, TwoDigits(g, 29, 30)}),
      g.Sequence({long_months, g.Literal("-31")}),
  });
  const Rule leap_year =
      g.Choice({g.Sequence({century, TwoDigits(g, 4, 96, /*step=*/4)}),
                g.Sequence({TwoDigits(g, 12, 96, /*step=*/4), g.Literal("00")})});
  return g.Choice({g.Sequence({century, TwoDigits(g, 0, 99), dash, common_day}),
                   g.Sequence({leap_year, g.Literal("-02-29")})});
}

Rule TimeOfDay(Grammar& g) {
  const Rule sixtieths = g.Sequence({g.Literal(":"), g.OneOf("0-5"), g.OneOf("0-9")});
  const Rule clock = g.Sequence({TwoDigits(g, 0, 23), sixtieths});
  const Rule fraction = g.Sequence({g.Literal("."), g.Repeat(g.OneOf("0-9"), 1, 6)});
  const Rule zone = g.Choice({g.Literal("Z"), g.Sequence({g.OneOf("+-"), clock})});
  return g.Sequence({clock, sixtieths, g.Optional(fraction), zone});
}

Rule Uuid(Grammar& g) {
  const Rule four = g.Repeat(g.OneOf("0-9a-fA-F"), 4, 4);
  const Rule dash = g.Literal("-");
  return g.Sequence({four, four, dash, four, dash, four, dash, four, dash, four, four, four});
}

}  // namespace

std::optional<Rule> StringFormat(Grammar& grammar, std::string_view name) {
  if (name == "date") return Date(grammar);
  if (name == "time") return TimeOfDay(grammar);
  if (name == "date-time") {
    return grammar.Sequence({Date(grammar), grammar.Literal("T"), TimeOfDay(grammar)});
  }
  if (name == "uuid") return Uuid(grammar);
  return std::nullopt;
}

}  // namespace weft::grammar
