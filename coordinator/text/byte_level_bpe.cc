// Byte-level BPE: a pre-tokenizer cuts the text into words, and each word's bytes merge in the
// order of a list of pairs.
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "coordinator/text/pair_merger.h"
#include "coordinator/text/pre_tokenizer.h"
#include "coordinator/text/subword_model.h"
#include "coordinator/text/utf8.h"

namespace weft {
namespace {

// Vocabularies spell each byte as a visible character: itself in Latin-1 if it is visible there,
// and otherwise the next unused one from U+0100.
struct Alphabet {
  std::array<std::string, 256> letters;
  absl::flat_hash_map<char32_t, char> bytes;

  Alphabet() {
    char32_t unused = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const char32_t letter = visible ? byte : unused++;
      letters[byte] = ToUtf8(letter);
      bytes[letter] = static_cast<char>(byte);
    }
  }
};

class ByteLevelBpe final : public SubwordModel {
 public:
  ByteLevelBpe(const Vocabulary& vocabulary, PreTokenizer pre_tokenizer)
      : vocabulary_(vocabulary), pre_tokenizer_(std::move(pre_tokenizer)) {
    for (int byte = 0; byte < 256; ++byte) {
      byte_tokens_[byte] = vocabulary.FindText(alphabet_.letters[byte]);
    }
  }

  absl::Status LoadMerges(const gguf::Metadata& metadata) {
    WEFT_ASSIGN_OR_RETURN(const auto lines, metadata.Strings("tokenizer.ggml.merges"));
    merges_.reserve(lines.size());
    std::string joined;
    for (size_t rank = 0; rank < lines.size(); ++rank) {
      const std::string_view line = lines[rank];
      const size_t space = line.find(' ', 1);
      if (space == std::string_view::npos) {
        return InvalidArgument("entry {} of tokenizer.ggml.merges is not a pair: \"{}\"", rank,
                               ValidUtf8(line));
      }
      const auto left = vocabulary_.FindText(line.substr(0, space));
      const auto right = vocabulary_.FindText(line.substr(space + 1));
      const auto token = vocabulary_.FindText(joined.assign(line).erase(space, 1));
      // The others involve a token that ordinary text cannot become.
      if (left && right && token) merges_[{*left, *right}] = {static_cast<float>(rank), *token};
    }
    return absl::OkStatus();
  }

  absl::Status Encode(std::string_view text, std::vector<Token>& tokens) const override {
    PairMerger merger;
    std::vector<PairMerger::Symbol> symbols;
    return pre_tokenizer_.Split(text, [&](std::string_view word) {
      if (const std::optional<Token> token = FindWholeWord(word)) {
        tokens.push_back(*token);
        return;
      }
      symbols.clear();
      for (uint32_t i = 0; i < word.size(); ++i) {
        // Like the `tokenizers` library, drop a byte that has no token.
        if (const auto token = byte_tokens_[static_cast<uint8_t>(word[i])]) {
          symbols.push_back({i, i + 1, *token});
        }
      }
      merger.Run(symbols, [&](auto& left, auto& right) -> std::optional<PairMerger::Merge> {
        const auto found = merges_.find(std::pair(left.token, right.token));
        if (found == merges_.end()) return std::nullopt;
        return found->second;
      });
      for (const PairMerger::Symbol& symbol : symbols) tokens.push_back(symbol.token);
    });
  }

  std::string Decode(Token token) const override {
    std::string spelling = ValidUtf8(vocabulary_.spelling(token));
    std::string bytes;
    for (size_t offset = 0; offset < spelling.size();) {
      const auto found = alphabet_.bytes.find(NextCodePoint(spelling, offset));
      if (found == alphabet_.bytes.end()) return spelling;  // An added token, spelled plainly.
      bytes += found->second;
    }
    return bytes;
  }

  bool adds_leading_space() const override { return false; }
  bool adds_bos_by_default() const override { return pre_tokenizer_.rules().adds_bos; }

 private:
  std::optional<Token> FindWholeWord(std::string_view word) const {
    if (!pre_tokenizer_.rules().prefers_whole_words) return std::nullopt;
    std::string spelling;
    for (const uint8_t byte : word) spelling += alphabet_.letters[byte];
    return vocabulary_.FindText(spelling);
  }

  const Vocabulary& vocabulary_;
  PreTokenizer pre_tokenizer_;
  Alphabet alphabet_;
  std::array<std::optional<Token>, 256> byte_tokens_;
  absl::flat_hash_map<std::pair<Token, Token>, PairMerger::Merge> merges_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SubwordModel>> LoadByteLevelBpe(const gguf::Metadata& metadata,
                                                               const Vocabulary& vocabulary) {
  WEFT_ASSIGN_OR_RETURN(const std::string_view name, metadata.String("tokenizer.ggml.pre"));
  WEFT_ASSIGN_OR_RETURN(PreTokenizer pre_tokenizer, PreTokenizer::Create(name));
  auto model = std::make_unique<ByteLevelBpe>(vocabulary, std::move(pre_tokenizer));
  WEFT_RETURN_IF_ERROR(model->LoadMerges(metadata));
  return model;
}

}  // namespace weft
