#include "coordinator/grammar/number_range.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "absl/numeric/int128.h"

namespace weft::grammar {
namespace {

// A number, as a count of its last decimal place.
using Units = absl::int128;

constexpr int kWholeDigits = 18;

Units PowerOfTen(int exponent) { return exponent == 0 ? 1 : 10 * PowerOfTen(exponent - 1); }

// The least number that is above `limit`, or at it, when a client has read it as a double.
Units LeastAbove(long double limit, bool is_exclusive, int decimals) {
  limit = std::clamp(limit, -1e19L, 1e19L);
  if (decimals == 0) return Units(is_exclusive ? std::floor(limit) + 1 : std::ceil(limit));
  const auto scale = static_cast<long double>(PowerOfTen(decimals));
  const auto rounded = static_cast<double>(limit);
  if (is_exclusive) return Units(std::ceil(std::nextafter(rounded, HUGE_VAL) * scale));
  // As a double, 0.1 is a little more than a tenth.
  const long double least = std::ceil(limit * scale);
  return Units(static_cast<double>((least - 1) / scale) == limit ? least - 1 : least);
}

class Numerals {
 public:
  Numerals(Grammar& grammar, int decimals) : g_(grammar), decimals_(decimals) {}

  // Without a sign or leading zeros. `least` is not negative.
  Rule Between(Units least, Units most) {
    std::vector<Rule> lengths;
    for (int places = decimals_ + 1; places <= decimals_ + kWholeDigits; ++places) {
      const Units from = places == decimals_ + 1 ? least : std::max(least, PowerOfTen(places - 1));
      const Units to = std::min(most, PowerOfTen(places) - 1);
      if (from <= to) lengths.push_back(LastPlaces(places, from, to));
    }
    return g_.Choice(std::move(lengths));
  }

 private:
  // Decimals may be left out, and then count as zeros.
  Rule LastPlaces(int places, Units least, Units most) {
    if (const auto known = rules_.find({places, least, most}); known != rules_.end()) {
      return known->second;
    }
    std::vector<Rule> options;
    if (places <= decimals_ && least == 0) options.push_back(g_.Empty());
    if (places > 0) {
      const Rule digits = NextDigit(places, least, most);
      options.push_back(places == decimals_ ? g_.Sequence({g_.Literal("."), digits}) : digits);
    }
    return rules_[{places, least, most}] = g_.Choice(std::move(options));
  }

  // Only the lowest and the highest digit pass a limit on to the places after them.
  Rule NextDigit(int places, Units least, Units most) {
    const Units unit = PowerOfTen(places - 1);
    std::map<Rule, ByteSet> digits_before;
    for (Units digit = least / unit; digit <= most / unit; ++digit) {
      const Rule rest = LastPlaces(places - 1, std::max<Units>(least - digit * unit, 0),
                                   std::min(most - digit * unit, unit - 1));
      digits_before[rest].set('0' + static_cast<int>(digit));
    }
    std::vector<Rule> options;
    for (const auto& [rest, digits] : digits_before) {
      options.push_back(g_.Sequence({g_.OneOf(digits), rest}));
    }
    return g_.Choice(std::move(options));
  }

  Grammar& g_;
  const int decimals_;
  std::map<std::tuple<int, Units, Units>, Rule> rules_;
};

}  // namespace

Rule NumberRange(Grammar& grammar, const std::vector<NumberLimit>& limits, bool whole) {
  const int decimals = whole ? 0 : 9;
  Units most = PowerOfTen(kWholeDigits + decimals);
  Units least = -most;
  for (const NumberLimit& limit : limits) {
    if (limit.is_upper) {
      most = std::min(most, -LeastAbove(-limit.value, limit.is_exclusive, decimals));
    } else {
      least = std::max(least, LeastAbove(limit.value, limit.is_exclusive, decimals));
    }
  }
  Numerals numerals(grammar, decimals);
  const Rule negated = numerals.Between(std::max<Units>(-most, 1), -least);
  return grammar.Choice({numerals.Between(std::max<Units>(least, 0), most),
                         grammar.Sequence({grammar.Literal("-"), negated})});
}

}  // namespace weft::grammar
