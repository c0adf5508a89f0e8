#include "coordinator/chat/dialect.h"

#include "coordinator/chat/dialects/dialects.h"

namespace weft {
namespace {

// The first that recognizes a template has it.
constexpr std::optional<Dialect> (*kDialects[])(const DialectClues&) = {
    DeepSeekDialect,  //
    GlmDialect,       //
    GraniteDialect,   //
    HarmonyDialect,   //
    KimiDialect,      //
    LlamaDialect,     //
    MistralDialect,   //
    PhiDialect,       //
    QwenDialect,      // Last, since others use its tag too.
};

Dialect Recognize(const DialectClues& clues) {
  for (const auto recognize : kDialects) {
    if (std::optional<Dialect> dialect = recognize(clues)) return *std::move(dialect);
  }
  return UntaughtDialect();
}

}  // namespace

bool DialectClues::HasToken(std::string_view spelling) const {
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.Spelling(token) == spelling) return true;
  }
  return false;
}

Dialect DialectOf(const DialectClues& clues) {
  Dialect dialect = Recognize(clues);
  dialect.thinks = clues.TemplateHas(kThinkingStart) || clues.TemplateHas(kThinkingEnd);
  dialect.takes_effort = clues.TemplateHas("reasoning_effort");
  return dialect;
}

}  // namespace weft
