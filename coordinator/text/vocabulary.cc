#include "coordinator/text/vocabulary.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace weft {
namespace {

// Many files name only the end of a document as their end token, though replies end with these.
constexpr std::string_view kEndsOfTurn[] = {
    "<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",
    "<|end|>",       "<|endoftext|>", "<|end_of_text|>",
    "<end_of_turn>", "<|EOT|>",       "<｜end▁of▁sentence｜>",
};

bool LooksLikeControl(std::string_view spelling) {
  return (spelling.starts_with("<|") && spelling.ends_with("|>")) ||
         (spelling.starts_with("<｜") && spelling.ends_with("｜>"));
}

}  // namespace

absl::StatusOr<Vocabulary> Vocabulary::Load(const gguf::Metadata& metadata, const Roles& defaults) {
  Vocabulary vocabulary;
  WEFT_RETURN_IF_ERROR(vocabulary.LoadEntries(metadata));
  WEFT_RETURN_IF_ERROR(vocabulary.LoadRoles(metadata, defaults));
  vocabulary.MarkControlTokens();
  vocabulary.text_tokens_.reserve(vocabulary.size());
  for (const TokenKind kind : {TokenKind::kNormal, TokenKind::kUserDefined}) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (vocabulary.kind(token) == kind) {
        vocabulary.text_tokens_.try_emplace(vocabulary.spelling(token), token);
      }
    }
  }
  return vocabulary;
}

std::optional<Token> Vocabulary::FindText(std::string_view spelling) const {
  const auto found = text_tokens_.find(spelling);
  if (found == text_tokens_.end()) return std::nullopt;
  return found->second;
}

absl::Status Vocabulary::LoadEntries(const gguf::Metadata& metadata) {
  constexpr std::string_view kTypesKey = "tokenizer.ggml.token_type";
  WEFT_ASSIGN_OR_RETURN(const auto spellings, metadata.Strings("tokenizer.ggml.tokens"));
  if (spellings.empty()) return InvalidArgument("tokenizer.ggml.tokens is empty");
  std::vector<int64_t> types(spellings.size(), static_cast<int64_t>(TokenKind::kNormal));
  if (metadata.Has(kTypesKey)) {
    WEFT_ASSIGN_OR_RETURN(types, metadata.Integers(kTypesKey));
  }
  if (types.size() != spellings.size()) {
    return InvalidArgument("{} has {} entries for {} tokens", kTypesKey, types.size(),
                           spellings.size());
  }
  entries_.reserve(spellings.size());
  for (size_t i = 0; i < spellings.size(); ++i) {
    if (types[i] < static_cast<int64_t>(TokenKind::kNormal) ||
        types[i] > static_cast<int64_t>(TokenKind::kByte)) {
      return InvalidArgument("{} gives token {} the unknown type {}", kTypesKey, i, types[i]);
    }
    entries_.push_back({std::string(spellings[i]), static_cast<TokenKind>(types[i])});
  }
  return absl::OkStatus();
}

absl::Status Vocabulary::LoadRoles(const gguf::Metadata& metadata, const Roles& defaults) {
  for (const auto& [name, role] : {std::pair{"bos", &Roles::bos},
                                   {"eos", &Roles::eos},
                                   {"eot", &Roles::eot},
                                   {"eom", &Roles::eom},
                                   {"unknown", &Roles::unknown},
                                   {"padding", &Roles::padding}}) {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", name);
    if (!metadata.Has(key)) {
      if (Contains((defaults.*role).value_or(-1))) roles_.*role = defaults.*role;
      continue;
    }
    WEFT_ASSIGN_OR_RETURN(const int64_t id, metadata.Integer(key));
    if (id < 0 || id >= size()) {
      return InvalidArgument("{} is {}, but there are {} tokens", key, id, size());
    }
    roles_.*role = static_cast<Token>(id);
  }
  return absl::OkStatus();
}

// Converters often type a turn marker as user-defined or normal, which would let a user forge it.
void Vocabulary::MarkControlTokens() {
  for (Token token = 0; token < size(); ++token) {
    Entry& entry = entries_[token];
    entry.ends_generation = token == roles_.eos || token == roles_.eot || token == roles_.eom ||
                            std::ranges::count(kEndsOfTurn, entry.spelling) > 0;
    const bool user_defined = entry.kind == TokenKind::kUserDefined;
    const bool has_role = entry.ends_generation || token == roles_.bos;
    const bool is_tag = entry.spelling.starts_with('<') && entry.spelling.ends_with('>') &&
                        entry.kind != TokenKind::kByte;
    if (entry.kind == TokenKind::kUnknown || (has_role && (user_defined || is_tag)) ||
        (user_defined && LooksLikeControl(entry.spelling))) {
      entry.kind = TokenKind::kControl;
    }
  }
}

}  // namespace weft
