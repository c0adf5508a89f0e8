#include "coordinator/text/vocabulary.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace weft {
namespace {

// Many files name only the end of a document as their end token, though replies end with these.
constexpr std::string_view kEndsOfTurn[] = {
    "<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",
    "<|end|>",       "<|endoftext|>", "<|end_of_text|>",
    "<end_of_turn>", "<|EOT|>",       "<｜end▁of▁sentence｜>",
};

// What a family's tokenizer does and its GGUF files do not say. The same spelling means different
// things to different families: </s> is an HTML tag to Gemma, and <|user|> ends no reply of Phi's.
struct Quirks {
  std::array<std::string_view, 2> signs;  // Tokens that only this family has both of.
  std::array<std::string_view, 2> ends;
  std::array<std::string_view, 4> controls;  // Control tokens that end no reply.
  bool controls_absorb_space = false;
  bool has_runs_of_spaces = false;  // As user-defined tokens, which may be spelled with ▁.
};

constexpr Quirks kQuirks[] = {
    // Gemma.
    {.signs = {"<start_of_turn>", "<end_of_turn>"},
     .ends = {"<eos>"},
     .controls = {"<start_of_turn>", "<start_of_image>", "<end_of_image>", "<image_soft_token>"},
     .has_runs_of_spaces = true},
    // GLM.
    {.signs = {"[gMASK]", "<|observation|>"},
     .ends = {"<|user|>", "<|observation|>"},
     .controls = {"[gMASK]", "<sop>"}},
    // gpt-oss, whose replies are several messages.
    {.signs = {"<|channel|>", "<|return|>"},
     .ends = {"<|return|>", "<|call|>"},
     .controls = {"<|end|>"}},
    // Kimi.
    {.signs = {"<|im_middle|>", "[EOS]"}, .ends = {"[EOS]", "[EOT]"}},
    // Phi-3 and 3.5.
    {.signs = {"<|placeholder1|>", "<|end|>"}, .ends = {"</s>"}, .controls_absorb_space = true},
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
  vocabulary.ApplyQuirks();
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
      if (role == &Roles::padding) continue;  // Some files write 2^32 - 1 for none.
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

void Vocabulary::ApplyQuirks() {
  const auto has = [&](std::string_view spelling) {
    return std::ranges::find(entries_, spelling, &Entry::spelling) != entries_.end();
  };
  const Quirks* quirks = std::ranges::find_if(
      kQuirks, [&](const Quirks& family) { return std::ranges::all_of(family.signs, has); });
  if (quirks == std::end(kQuirks)) return;

  for (Token token = 0; token < size(); ++token) {
    Entry& entry = entries_[token];
    if (entry.spelling.empty()) continue;
    const bool ends = std::ranges::count(quirks->ends, entry.spelling) > 0;
    if (ends || std::ranges::count(quirks->controls, entry.spelling) > 0) {
      entry.kind = TokenKind::kControl;
      entry.ends_generation = ends;
    }
    if (quirks->has_runs_of_spaces && entry.kind == TokenKind::kUserDefined) {
      absl::StrReplaceAll({{"▁", " "}}, &entry.spelling);
    }
    // The tokens that frame a document leave its text alone.
    entry.absorbs_space = quirks->controls_absorb_space && entry.kind == TokenKind::kControl &&
                          token != roles_.bos && token != roles_.unknown &&
                          entry.spelling != "<|endoftext|>";
  }
}

}  // namespace weft
