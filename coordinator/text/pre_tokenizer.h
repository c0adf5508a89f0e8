#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace weft {

// What a name in tokenizer.ggml.pre stands for.
struct PreTokenizerRules {
  std::array<std::string_view, 5> names;
  // Each pattern cuts the pieces that the one before left into its matches and the gaps between.
  std::array<std::string_view, 6> patterns;
  bool normalizes_to_nfc = false;
  bool prefers_whole_words = false;  // A word that is a token skips the merges.
  bool adds_bos = false;             // Unless the file says otherwise.
};

// Cuts text into the words that byte-level BPE encodes one at a time. Thread-safe.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view word)>;

  // Refuses a name that is not in the table.
  static absl::StatusOr<PreTokenizer> Create(std::string_view name);

  const PreTokenizerRules& rules() const { return *rules_; }

  // Takes valid UTF-8 and linear time. A word lasts only for its call.
  absl::Status Split(std::string_view text, WordSink sink) const;

 private:
  class Pattern;

  explicit PreTokenizer(const PreTokenizerRules& rules) : rules_(&rules) {}

  const PreTokenizerRules* rules_;
  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace weft
