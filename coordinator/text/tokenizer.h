#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/token.h"
#include "coordinator/text/marked_text.h"
#include "model/gguf/metadata.h"

namespace weft {

class AddedTokens;
class SubwordModel;
class Vocabulary;

struct EncodeOptions {
  bool add_bos = true;         // If the model asks for one and the text does not start with it.
  bool parse_special = false;  // The spellings of control tokens become control tokens.
};

// A model's tokenizer. Thread-safe; it keeps no reference to the metadata.
class Tokenizer {
 public:
  // Refuses an unknown tokenizer model or pre-tokenizer by name.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const gguf::Metadata& metadata);
  ~Tokenizer();

  // Takes n log n time. Fails on invalid UTF-8, naming the offset.
  absl::StatusOr<std::vector<Token>> Encode(std::string_view text,
                                            EncodeOptions options = {}) const;

  // Only trusted bytes spell control tokens; the marks have no other effect. Adds no start token.
  absl::StatusOr<std::vector<Token>> EncodeMarked(const MarkedText& text) const;

  // The bytes that a token prints, which may be part of a character. Control tokens print nothing.
  // Here and below, an id outside the vocabulary is a token with no bytes and no role, because a
  // model may have more rows of logits than tokens.
  std::string_view Piece(Token token) const;

  // How the vocabulary writes a token: "<|im_end|>", "Ġthe", "<0x0A>".
  std::string_view Spelling(Token token) const;

  // Its piece, or else its spelling.
  std::string_view Shown(Token token) const {
    return Piece(token).empty() ? Spelling(token) : Piece(token);
  }

  bool EndsGeneration(Token token) const;

  int size() const { return static_cast<int>(pieces_.size()); }

  // The start token, only if the model asks for one.
  std::optional<Token> bos() const { return bos_; }

  // Whether encoding puts a space before a text, which decoding should then drop.
  bool adds_leading_space() const;

  const Vocabulary& vocabulary() const { return *vocabulary_; }

 private:
  Tokenizer(std::unique_ptr<const Vocabulary> vocabulary, std::unique_ptr<SubwordModel> subwords,
            std::optional<Token> bos);

  std::unique_ptr<const Vocabulary> vocabulary_;
  std::unique_ptr<const SubwordModel> subwords_;
  std::unique_ptr<const AddedTokens> added_tokens_;
  std::optional<Token> bos_;
  std::vector<std::string> pieces_;
};

}  // namespace weft
