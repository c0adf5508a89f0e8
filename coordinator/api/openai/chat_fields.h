#pragma once

#include "coordinator/api/openai/fields.h"
#include "weft/v1/inference.pb.h"

namespace weft::openai {

// Takes the messages, the tools and the fields that go with them from a request's body.
void ReadChat(Field& body, v1::Chat& chat);

}  // namespace weft::openai
