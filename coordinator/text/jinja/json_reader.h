#pragma once

#include <string_view>

#include "coordinator/text/jinja/value.h"

namespace weft::jinja {

// Reads JSON as Python does, with keys in their order. Its strings are untrusted. `what` names the
// text in the error if it is not JSON.
Value ReadJson(Budget& budget, std::string_view json, std::string_view what);

}  // namespace weft::jinja
