#pragma once

#include "coordinator/text/jinja/syntax.h"
#include "coordinator/text/jinja/value.h"
#include "coordinator/text/marked_text.h"

namespace weft::jinja {

// Runs a template's statements and returns their output.
MarkedText Render(const Block& statements, const Dict& globals, Budget& budget);

}  // namespace weft::jinja
