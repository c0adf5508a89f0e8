#include "coordinator/text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "coordinator/text/added_tokens.h"
#include "coordinator/text/subword_model.h"
#include "coordinator/text/utf8.h"
#include "coordinator/text/vocabulary.h"

namespace weft {
namespace {

// Offsets stay within 31 bits even after normalization has tripled a text.
constexpr int64_t kMaxTextBytes = 512 * kMiB;

struct TokenizerModel {
  std::string_view name;  // In tokenizer.ggml.model.
  decltype(&LoadSentencePiece) load;
  Vocabulary::Roles default_roles;
};

constexpr TokenizerModel kModels[] = {
    {"llama", LoadSentencePiece, {.bos = 1, .eos = 2, .unknown = 0}},
    {"gpt2", LoadByteLevelBpe, {}},
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const gguf::Metadata& metadata) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view name, metadata.String("tokenizer.ggml.model"));
  const auto* model = std::ranges::find(kModels, name, &TokenizerModel::name);
  if (model == std::end(kModels)) {
    return Unimplemented(
        "the tokenizer model \"{}\" is not supported; llama (SentencePiece) and gpt2 (byte-level "
        "BPE) are",
        ValidUtf8(name));
  }
  WEFT_ASSIGN_OR_RETURN(Vocabulary loaded, Vocabulary::Load(metadata, model->default_roles));
  auto vocabulary = std::make_unique<const Vocabulary>(std::move(loaded));
  WEFT_ASSIGN_OR_RETURN(auto subwords, model->load(metadata, *vocabulary));

  const std::optional<Token> bos = vocabulary->roles().bos;
  WEFT_ASSIGN_OR_RETURN(const bool add_bos, metadata.Bool("tokenizer.ggml.add_bos_token",
                                                          bos && subwords->adds_bos_by_default()));
  if (add_bos && !bos) {
    return InvalidArgument(
        "tokenizer.ggml.add_bos_token is set, but tokenizer.ggml.bos_token_id is missing");
  }
  return std::unique_ptr<Tokenizer>(
      new Tokenizer(std::move(vocabulary), std::move(subwords), add_bos ? bos : std::nullopt));
}

Tokenizer::Tokenizer(std::unique_ptr<const Vocabulary> vocabulary,
                     std::unique_ptr<SubwordModel> subwords, std::optional<Token> bos)
    : vocabulary_(std::move(vocabulary)),
      subwords_(std::move(subwords)),
      added_tokens_(std::make_unique<AddedTokens>(*vocabulary_)),
      bos_(bos),
      pieces_(vocabulary_->size()) {
  for (Token token = 0; token < size(); ++token) {
    const TokenKind kind = vocabulary_->kind(token);
    if (kind == TokenKind::kUserDefined) pieces_[token] = vocabulary_->spelling(token);
    if (kind == TokenKind::kNormal || kind == TokenKind::kByte) {
      pieces_[token] = subwords_->Decode(token);
    }
  }
}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::vector<Token>> Tokenizer::Encode(std::string_view text,
                                                     EncodeOptions options) const {
  const MarkedText marked = options.parse_special ? MarkedText::Trusted(text) : MarkedText(text);
  WEFT_ASSIGN_OR_RETURN(std::vector<Token> tokens, EncodeMarked(marked));
  if (options.add_bos && bos_ && (tokens.empty() || tokens.front() != *bos_)) {
    tokens.insert(tokens.begin(), *bos_);
  }
  return tokens;
}

absl::StatusOr<std::vector<Token>> Tokenizer::EncodeMarked(const MarkedText& text) const {
  if (std::ssize(text) > kMaxTextBytes) {
    return InvalidArgument("the text is {}; the tokenizer takes at most {}",
                           FormatBytes(std::ssize(text)), FormatBytes(kMaxTextBytes));
  }
  WEFT_RETURN_IF_ERROR(CheckUtf8(text.view()));
  std::vector<Token> tokens;
  for (size_t offset = 0; offset < text.size();) {
    const std::optional<AddedTokens::Match> added = added_tokens_->Find(text, offset);
    const size_t end = added ? added->begin : text.size();
    if (end > offset) {
      WEFT_RETURN_IF_ERROR(subwords_->Encode(text.view().substr(offset, end - offset), tokens));
    }
    if (!added) break;
    tokens.push_back(added->token);
    offset = added->end;
    if (vocabulary_->absorbs_space(added->token)) offset = SkipWhiteSpace(text.view(), offset);
  }
  return tokens;
}

std::string_view Tokenizer::Piece(Token token) const {
  return vocabulary_->Contains(token) ? pieces_[token] : std::string_view();
}

std::string_view Tokenizer::Spelling(Token token) const {
  return vocabulary_->Contains(token) ? vocabulary_->spelling(token) : std::string_view();
}

bool Tokenizer::EndsGeneration(Token token) const {
  return vocabulary_->Contains(token) && vocabulary_->ends_generation(token);
}

bool Tokenizer::adds_leading_space() const { return subwords_->adds_leading_space(); }

}  // namespace weft
