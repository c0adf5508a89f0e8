#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/token.h"
#include "coordinator/text/vocabulary.h"
#include "model/gguf/metadata.h"

namespace weft {

// How ordinary text becomes tokens, and back. Thread-safe. The vocabulary must outlive it.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;

  // Appends the tokens of `text`, which is valid UTF-8, not empty, and holds no added token.
  virtual absl::Status Encode(std::string_view text, std::vector<Token>& tokens) const = 0;

  // The bytes that a normal or byte token stands for.
  virtual std::string Decode(Token token) const = 0;

  // Whether Encode puts a space before the text.
  virtual bool adds_leading_space() const = 0;

  // Whether prompts begin with the start token, when the file does not say.
  virtual bool adds_bos_by_default() const = 0;
};

absl::StatusOr<std::unique_ptr<SubwordModel>> LoadSentencePiece(const gguf::Metadata& metadata,
                                                                const Vocabulary& vocabulary);
absl::StatusOr<std::unique_ptr<SubwordModel>> LoadByteLevelBpe(const gguf::Metadata& metadata,
                                                               const Vocabulary& vocabulary);

}  // namespace weft
