#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/token.h"
#include "model/gguf/metadata.h"

namespace weft {

// The values are those of GGUF's tokenizer.ggml.token_type.
enum class TokenKind : uint8_t {
  kNormal = 1,
  kUnknown = 2,      // Loaded as kControl.
  kControl = 3,      // Prints nothing, and ordinary text never becomes one.
  kUserDefined = 4,  // Matched whole wherever its spelling occurs, such as <think>.
  kUnused = 5,
  kByte = 6,  // SentencePiece's <0x00> to <0xFF>.
};

// A model's tokens and the roles that some of them have. Immutable.
class Vocabulary {
 public:
  struct Roles {
    std::optional<Token> bos, eos, eot, eom, unknown, padding;
  };

  // `defaults` stand in for the ids that the file leaves out.
  static absl::StatusOr<Vocabulary> Load(const gguf::Metadata& metadata, const Roles& defaults);

  Vocabulary(Vocabulary&&) = default;  // No copies: the index points into the entries.
  Vocabulary& operator=(Vocabulary&&) = default;

  int size() const { return static_cast<int>(entries_.size()); }
  bool Contains(Token token) const { return token >= 0 && token < size(); }
  const Roles& roles() const { return roles_; }

  // These take a token that the vocabulary contains.
  std::string_view spelling(Token token) const { return entries_[token].spelling; }
  TokenKind kind(Token token) const { return entries_[token].kind; }
  bool ends_generation(Token token) const { return entries_[token].ends_generation; }
  // Whether it takes in the white space that follows it in a text.
  bool absorbs_space(Token token) const { return entries_[token].absorbs_space; }

  // Finds normal and user-defined tokens only, so no run of merges can reach a control token.
  std::optional<Token> FindText(std::string_view spelling) const;

 private:
  struct Entry {
    std::string spelling;
    TokenKind kind;
    bool ends_generation = false;
    bool absorbs_space = false;
  };

  Vocabulary() = default;
  absl::Status LoadEntries(const gguf::Metadata& metadata);
  absl::Status LoadRoles(const gguf::Metadata& metadata, const Roles& defaults);
  void MarkControlTokens();
  void ApplyQuirks();

  std::vector<Entry> entries_;
  Roles roles_;
  absl::flat_hash_map<std::string_view, Token> text_tokens_;
};

}  // namespace weft
