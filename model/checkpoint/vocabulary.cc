#include "model/checkpoint/vocabulary.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/log.h"
#include "base/status.h"
#include "model/checkpoint/pre_tokenizer.h"

namespace weft::checkpoint {
namespace {

// The values are GGUF's.
enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct Vocabulary {
  std::vector<std::string> tokens;
  std::vector<int32_t> types;  // kUnused where no token has the id.
};

using TokenIds = std::unordered_map<std::string_view, int64_t>;

absl::Status CheckModel(const Json& model, const PreTokenizer& pre_tokenizer) {
  // The oldest files give no type.
  if (model["type"].String("BPE").value_or("") != "BPE" || !model.Has("merges")) {
    return model["type"].Unsupported("Weft imports BPE");
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].String("").value_or("?").empty()) return model[affix].Unsupported();
  }
  WEFT_ASSIGN_OR_RETURN(const bool byte_fallback, model["byte_fallback"].Bool(false));
  if (pre_tokenizer.sentence_piece && !byte_fallback) return model["byte_fallback"].Unsupported();
  WEFT_ASSIGN_OR_RETURN(const bool whole_words, model["ignore_merges"].Bool(false));
  if (whole_words && !pre_tokenizer.whole_words) {
    return model["ignore_merges"].Unsupported(
        fmt::format("the pre-tokenizer {} always merges", pre_tokenizer.name));
  }
  return absl::OkStatus();
}

absl::StatusOr<Vocabulary> ReadTokens(const Json& model, int64_t size) {
  Vocabulary vocabulary{std::vector<std::string>(size), std::vector<int32_t>(size, kUnused)};
  WEFT_ASSIGN_OR_RETURN(const auto entries, model["vocab"].Members());
  if (entries.empty()) return model["vocab"].ShouldBe("the id of each token");
  for (const auto& [text, value] : entries) {
    WEFT_ASSIGN_OR_RETURN(const int64_t id, value.Integer());
    if (id < 0 || id >= size) {
      return value.ShouldBe(fmt::format("an id below the model's vocab_size of {}", size));
    }
    if (vocabulary.types[id] != kUnused) return value.ShouldBe("an id of its own");
    vocabulary.tokens[id] = text;
    vocabulary.types[id] = kNormal;
  }
  return vocabulary;
}

// Qwen and DeepSeek leave some of their markers unflagged. They must not come from users' text.
bool LooksLikeControl(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) ||
         (text.starts_with("<｜") && text.ends_with("｜>"));
}

absl::Status AddToken(int64_t id, const Json& token, Vocabulary& vocabulary) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view text, token["content"].String());
  WEFT_ASSIGN_OR_RETURN(const bool special, token["special"].Bool(false));
  if (id < 0 || text.empty()) return token.ShouldBe("a token with an id and content");
  if (id >= std::ssize(vocabulary.tokens)) {  // Often a padding token from fine-tuning.
    LogWarning("leaving out the added token {}: the model has no embedding for id {}", text, id);
    return absl::OkStatus();
  }
  if (vocabulary.types[id] == kControl || vocabulary.types[id] == kUserDefined) {
    if (vocabulary.tokens[id] == text) return absl::OkStatus();  // Both files list it.
  }
  for (const char* setting : {"lstrip", "rstrip", "single_word"}) {
    if (token[setting].Bool().value_or(false)) {
      LogWarning("the added token {} loses its {} setting, which GGUF lacks", text, setting);
    }
  }
  vocabulary.tokens[id] = text;
  vocabulary.types[id] = special || LooksLikeControl(text) ? kControl : kUserDefined;
  return absl::OkStatus();
}

absl::Status AddTokens(const Json& tokenizer, const Json& settings, Vocabulary& vocabulary) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Json> listed, tokenizer["added_tokens"].Elements());
  for (const Json& token : listed) {
    WEFT_ASSIGN_OR_RETURN(const int64_t id, token["id"].Integer());
    WEFT_RETURN_IF_ERROR(AddToken(id, token, vocabulary));
  }
  WEFT_ASSIGN_OR_RETURN(const auto by_id, settings["added_tokens_decoder"].Members());
  for (const auto& [key, token] : by_id) {
    int64_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    WEFT_RETURN_IF_ERROR(AddToken(id, token, vocabulary));
  }
  return absl::OkStatus();
}

// Fills the gaps, and returns views of the tokens.
absl::StatusOr<TokenIds> PadAndIndex(Vocabulary& vocabulary) {
  TokenIds ids;
  for (int64_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    std::string& text = vocabulary.tokens[id];
    if (vocabulary.types[id] == kUnused) text = fmt::format("[PAD{}]", id);
    if (const auto [other, fresh] = ids.emplace(text, id); !fresh) {
      return InvalidArgument("the tokenizer gives {} two ids, {} and {}", text, other->second, id);
    }
  }
  return ids;
}

// A merge is "left right" in older files and ["left", "right"] in newer ones.
absl::StatusOr<std::pair<std::string, std::string>> ReadMerge(const Json& merge) {
  if (merge.is_array()) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<Json> parts, merge.Elements());
    if (parts.size() != 2) return merge.ShouldBe("two tokens");
    WEFT_ASSIGN_OR_RETURN(const std::string_view left, parts[0].String());
    WEFT_ASSIGN_OR_RETURN(const std::string_view right, parts[1].String());
    return std::pair<std::string, std::string>(left, right);
  }
  WEFT_ASSIGN_OR_RETURN(const std::string_view text, merge.String());
  const size_t space = text.find(' ', 1);
  if (space == std::string_view::npos) return merge.ShouldBe("two tokens");
  return std::pair<std::string, std::string>(text.substr(0, space), text.substr(space + 1));
}

absl::Status DescribeMerges(const std::vector<Json>& merges, gguf::Metadata& metadata) {
  std::vector<std::string> lines;
  for (const Json& merge : merges) {
    WEFT_ASSIGN_OR_RETURN(const auto pair, ReadMerge(merge));
    // Byte-level text spells a space as Ġ, so such a merge never applies.
    if ((pair.first + pair.second).find(' ') != std::string::npos) continue;
    lines.push_back(pair.first + " " + pair.second);
  }
  metadata.SetStrings("tokenizer.ggml.merges", lines);
  return absl::OkStatus();
}

// SentencePiece first joins the neighbours whose union scores highest. So a token's score is minus
// the rank of the first merge that makes it.
absl::Status DescribeScores(const std::vector<Json>& merges, const TokenIds& ids,
                            gguf::Metadata& metadata) {
  std::vector<float> scores(ids.size(), -static_cast<float>(merges.size()));
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    WEFT_ASSIGN_OR_RETURN(const auto pair, ReadMerge(merges[rank]));
    // A merge's result is missing where an added token took over its id.
    if (const auto made = ids.find(pair.first + pair.second); made != ids.end()) {
      scores[made->second] = std::max(scores[made->second], -static_cast<float>(rank));
    }
  }
  metadata.SetFloats("tokenizer.ggml.scores", scores);
  return absl::OkStatus();
}

absl::Status MarkPieces(const Json& model, const TokenIds& ids, Vocabulary& vocabulary) {
  for (int byte = 0; byte < 256; ++byte) {
    const auto token = ids.find(fmt::format("<0x{:02X}>", byte));
    if (token == ids.end()) {
      return InvalidArgument("tokenizer.json falls back on bytes, but has no <0x{:02X}>", byte);
    }
    vocabulary.types[token->second] = kByte;
  }
  WEFT_ASSIGN_OR_RETURN(const std::string_view unknown, model["unk_token"].String(""));
  if (ids.contains(unknown)) vocabulary.types[ids.at(unknown)] = kUnknown;
  return absl::OkStatus();
}

// GGUF readers look for added tokens in the raw text, before its spaces have become ▁.
void RestoreSpaces(const TokenIds& ids, Vocabulary& vocabulary) {
  std::vector<std::pair<size_t, std::string>> changes;
  for (size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    if (vocabulary.types[id] != kUserDefined) continue;
    std::string raw = absl::StrReplaceAll(vocabulary.tokens[id], {{"▁", " "}});
    if (!ids.contains(raw)) changes.emplace_back(id, std::move(raw));
  }
  for (auto& [id, raw] : changes) vocabulary.tokens[id] = std::move(raw);
}

}  // namespace

absl::Status DescribeVocabulary(const Json& tokenizer, const Json& settings, int64_t size,
                                gguf::Metadata& metadata) {
  const Json model = tokenizer["model"];
  WEFT_ASSIGN_OR_RETURN(const PreTokenizer pre_tokenizer, IdentifyPreTokenizer(tokenizer));
  WEFT_RETURN_IF_ERROR(CheckModel(model, pre_tokenizer));
  WEFT_ASSIGN_OR_RETURN(Vocabulary vocabulary, ReadTokens(model, size));
  WEFT_RETURN_IF_ERROR(AddTokens(tokenizer, settings, vocabulary));
  WEFT_ASSIGN_OR_RETURN(const TokenIds ids, PadAndIndex(vocabulary));
  WEFT_ASSIGN_OR_RETURN(const std::vector<Json> merges, model["merges"].Elements());

  if (pre_tokenizer.sentence_piece) {
    WEFT_RETURN_IF_ERROR(DescribeScores(merges, ids, metadata));
    WEFT_RETURN_IF_ERROR(MarkPieces(model, ids, vocabulary));
    RestoreSpaces(ids, vocabulary);
    metadata.SetBool("tokenizer.ggml.add_space_prefix", pre_tokenizer.space_prefix);
  } else {
    WEFT_RETURN_IF_ERROR(DescribeMerges(merges, metadata));
  }
  metadata.SetString("tokenizer.ggml.model", pre_tokenizer.sentence_piece ? "llama" : "gpt2");
  metadata.SetString("tokenizer.ggml.pre", pre_tokenizer.name);
  metadata.SetStrings("tokenizer.ggml.tokens", vocabulary.tokens);
  metadata.SetInt32s("tokenizer.ggml.token_type", vocabulary.types);
  return absl::OkStatus();
}

}  // namespace weft::checkpoint
