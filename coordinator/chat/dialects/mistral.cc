// Mistral: [TOOL_CALLS][{…}, {…}].
#include <xxhash.h>

#include "coordinator/chat/dialects/dialects.h"
#include "coordinator/chat/json_call.h"
#include "fmt/core.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

constexpr std::string_view kMistralMarker = "[TOOL_CALLS]";

// The template insists on nine letters and digits.
void ShortenId(ClientJson& value) {
  constexpr size_t kShort = 9;
  auto& id = value.get_ref<std::string&>();
  if (id.size() == kShort) return;
  id = fmt::format("{:016x}", XXH3_64bits(id.data(), id.size())).substr(0, kShort);
}

void ShortenIds(ClientJson& messages) {
  for (ClientJson& message : messages) {
    if (message.contains("tool_call_id")) ShortenId(message["tool_call_id"]);
    if (!message.contains("tool_calls")) continue;
    for (ClientJson& call : message["tool_calls"]) ShortenId(call["id"]);
  }
}

}  // namespace

std::optional<Dialect> MistralDialect(const DialectClues& clues) {
  if (!clues.TemplateHas(kMistralMarker)) return std::nullopt;
  Dialect dialect = JsonListDialect();
  dialect.markers = {kMistralMarker};
  dialect.arrange = ShortenIds;
  return dialect;
}

}  // namespace weft
