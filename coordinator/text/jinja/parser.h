#pragma once

#include <string_view>

#include "coordinator/text/jinja/syntax.h"

namespace weft::jinja {

// Takes valid UTF-8. Unknown tags, filters and tests are refused here, even in a branch that no
// chat reaches, so that a model's template fails when it is loaded and not in the middle of use.
Block Parse(std::string_view source, int max_depth);

}  // namespace weft::jinja
