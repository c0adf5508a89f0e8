// SentencePiece's BPE: characters merge in the order of their tokens' scores, and a character that
// has no token falls back to one token for each byte.
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "coordinator/text/pair_merger.h"
#include "coordinator/text/subword_model.h"
#include "coordinator/text/utf8.h"

namespace weft {
namespace {

constexpr char kSpaceMark[] = "▁";
constexpr Token kNoToken = -1;

// Reads a spelling such as <0x0A>.
std::optional<uint8_t> ByteOf(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>') return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return byte;
}

class SentencePiece final : public SubwordModel {
 public:
  SentencePiece(const Vocabulary& vocabulary, std::vector<double> scores, bool adds_leading_space)
      : vocabulary_(vocabulary),
        scores_(std::move(scores)),
        adds_leading_space_(adds_leading_space) {
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (const auto byte = ByteOf(vocabulary.spelling(token))) byte_tokens_[*byte] = token;
    }
  }

  absl::Status Encode(std::string_view text, std::vector<Token>& tokens) const override {
    std::string escaped = adds_leading_space_ ? kSpaceMark : "";
    escaped += absl::StrReplaceAll({text.data(), text.size()}, {{" ", kSpaceMark}});
    const auto bytes = [&](uint32_t begin, uint32_t end) {
      return std::string_view{escaped}.substr(begin, end - begin);
    };

    std::vector<PairMerger::Symbol> symbols;
    for (size_t offset = 0; offset < escaped.size();) {
      const auto begin = static_cast<uint32_t>(offset);
      NextCodePoint(escaped, offset);
      const auto end = static_cast<uint32_t>(offset);
      symbols.push_back({begin, end, vocabulary_.FindText(bytes(begin, end)).value_or(kNoToken)});
    }
    PairMerger().Run(symbols, [&](auto& left, auto& right) -> std::optional<PairMerger::Merge> {
      const std::optional<Token> token = vocabulary_.FindText(bytes(left.begin, right.end));
      if (!token) return std::nullopt;
      return PairMerger::Merge{static_cast<float>(-scores_[*token]), *token};
    });

    for (const auto& [begin, end, token] : symbols) {
      if (token != kNoToken) {
        tokens.push_back(token);
      } else {
        WEFT_RETURN_IF_ERROR(EncodeAsBytes(bytes(begin, end), tokens));
      }
    }
    return absl::OkStatus();
  }

  std::string Decode(Token token) const override {
    const std::string_view spelling = vocabulary_.spelling(token);
    if (const auto byte = ByteOf(spelling)) return {static_cast<char>(*byte)};
    return absl::StrReplaceAll({spelling.data(), spelling.size()}, {{kSpaceMark, " "}});
  }

  bool adds_leading_space() const override { return adds_leading_space_; }
  bool adds_bos_by_default() const override { return true; }

 private:
  absl::Status EncodeAsBytes(std::string_view character, std::vector<Token>& tokens) const {
    const size_t size_before = tokens.size();
    for (const uint8_t byte : character) {
      if (byte_tokens_[byte]) tokens.push_back(*byte_tokens_[byte]);
    }
    if (tokens.size() == size_before + character.size()) return absl::OkStatus();
    const std::optional<Token> unknown = vocabulary_.roles().unknown;
    if (!unknown) return InvalidArgument("the vocabulary has no token for \"{}\"", character);
    tokens.resize(size_before);
    tokens.push_back(*unknown);
    return absl::OkStatus();
  }

  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  bool adds_leading_space_;
  std::array<std::optional<Token>, 256> byte_tokens_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SubwordModel>> LoadSentencePiece(const gguf::Metadata& metadata,
                                                                const Vocabulary& vocabulary) {
  constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
  WEFT_ASSIGN_OR_RETURN(std::vector<double> scores, metadata.Reals(kScoresKey));
  if (std::ssize(scores) != vocabulary.size()) {
    return InvalidArgument("{} has {} entries for {} tokens", kScoresKey, scores.size(),
                           vocabulary.size());
  }
  for (size_t i = 0; i < scores.size(); ++i) {
    if (std::isnan(scores[i])) return InvalidArgument("{} is NaN for token {}", kScoresKey, i);
  }
  WEFT_ASSIGN_OR_RETURN(const bool space, metadata.Bool("tokenizer.ggml.add_space_prefix", true));
  return std::make_unique<SentencePiece>(vocabulary, std::move(scores), space);
}

}  // namespace weft
