#pragma once

#include "weft/v1/inference.pb.h"

namespace weft {

// Adds the next part of a stream to those before it. Every whole reply is made this way, which is
// why it cannot differ from the stream.
void AppendPart(v1::GenerateResponse part, v1::GenerateResponse& whole);

}  // namespace weft
