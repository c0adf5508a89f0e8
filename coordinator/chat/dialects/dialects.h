// Each gives its family's dialect, if the clues are that family's.
#pragma once

#include <optional>

#include "coordinator/chat/dialect.h"

namespace weft {

std::optional<Dialect> DeepSeekDialect(const DialectClues& clues);
std::optional<Dialect> GlmDialect(const DialectClues& clues);
std::optional<Dialect> GraniteDialect(const DialectClues& clues);
std::optional<Dialect> HarmonyDialect(const DialectClues& clues);
std::optional<Dialect> KimiDialect(const DialectClues& clues);
std::optional<Dialect> LlamaDialect(const DialectClues& clues);
std::optional<Dialect> MistralDialect(const DialectClues& clues);
std::optional<Dialect> PhiDialect(const DialectClues& clues);
std::optional<Dialect> QwenDialect(const DialectClues& clues);

// JSON in <tool_call> tags.
Dialect QwenJsonDialect();
// For a model that was taught no way to call.
Dialect UntaughtDialect();

}  // namespace weft
