#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/chat/dialect.h"
#include "coordinator/grammar/token_trie.h"
#include "coordinator/text/chat_format.h"
#include "coordinator/text/tokenizer.h"
#include "model/spec.h"
#include "weft/internal/control.pb.h"
#include "weft/v1/inference.pb.h"

namespace weft {

struct ModelOptions {
  std::string path;  // Of a GGUF file.
  RopeOverride rope;
  std::optional<std::string> chat_template;  // In place of the model's own.
  KvType kv_type = KvType::kF16;
};

class ServedWeights;

// What the coordinator knows of a model. It loads no weights, and only passes them on. Thread-safe.
class ServedModel {
 public:
  static absl::StatusOr<std::unique_ptr<ServedModel>> Open(const ModelOptions& options);
  ~ServedModel();

  const ModelSpec& spec() const { return spec_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const std::vector<Token>& end_tokens() const { return end_tokens_; }
  const Dialect& dialect() const { return dialect_; }
  const std::vector<grammar::Piece>& marker_tokens() const { return marker_tokens_; }
  // Of the tokens that print something. The first call builds it.
  const grammar::TokenTrie& token_trie() const;
  // Without the context, which depends on the placement.
  const v1::Model& description() const { return description_; }
  const internal::Welcome& welcome() const { return welcome_; }
  const ServedWeights& weights() const { return *weights_; }

  absl::StatusOr<std::vector<Token>> EncodeText(std::string_view text, EncodeOptions options) const;
  absl::StatusOr<std::vector<Token>> EncodeChat(const v1::Chat& chat) const;

 private:
  ServedModel();
  absl::Status LoadChatFormat(const gguf::Metadata& metadata, const ModelOptions& options);

  std::unique_ptr<ServedWeights> weights_;
  ModelSpec spec_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::vector<Token> end_tokens_;
  // A model without a usable template still completes text, so this error is for chats only.
  absl::Status no_chats_;
  std::unique_ptr<ChatFormat> chat_format_;
  Dialect dialect_;
  std::vector<grammar::Piece> marker_tokens_;
  mutable std::once_flag has_token_trie_;
  mutable std::optional<grammar::TokenTrie> token_trie_;
  v1::Model description_;
  internal::Welcome welcome_;
};

}  // namespace weft
