// JSON from clients. Objects keep their order, because templates print it and schemas mean it.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace weft {

using ClientJson = nlohmann::ordered_json;

// It refuses JSON that nests over 64 deep, has over 4,096 members in an object, or has over 2^21
// values. So the result is safe to copy, and to walk by recursion.
absl::StatusOr<ClientJson> ParseClientJson(std::string_view text);

// What a schema's "$ref", such as "#/$defs/a", points to. Null if that is nothing in `document`.
const ClientJson* FollowReference(const ClientJson& document, const ClientJson& reference);

// On one line, with U+FFFD for bytes that are not UTF-8.
std::string ToText(const ClientJson& json);

}  // namespace weft
