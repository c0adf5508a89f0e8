#pragma once

#include <vector>

#include "coordinator/grammar/grammar.h"

namespace weft::grammar {

struct NumberLimit {
  long double value;  // It holds any 64-bit integer.
  bool is_upper;
  bool is_exclusive;
};

// JSON's numbers within all the limits. They have no exponent, up to 18 digits before the point,
// and up to 9 after it unless they are `whole`.
Rule NumberRange(Grammar& grammar, const std::vector<NumberLimit>& limits, bool whole);

}  // namespace weft::grammar
