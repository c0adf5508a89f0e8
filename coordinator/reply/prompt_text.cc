#include "coordinator/reply/prompt_text.h"

#include <algorithm>

#include "coordinator/text/utf8.h"

namespace weft {
namespace {

// A control token may or may not be spelled in the text, and a space may be the tokenizer's own.
size_t BytesTakenBy(Token token, std::string_view rest, const Tokenizer& tokenizer) {
  const std::string_view shown = tokenizer.Shown(token);
  if (rest.starts_with(shown)) return shown.size();
  if (shown.starts_with(' ') && rest.starts_with(shown.substr(1))) return shown.size() - 1;
  return std::min(tokenizer.Piece(token).size(), rest.size());
}

}  // namespace

std::string TextOfTokens(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.Piece(token);
  return ValidUtf8(bytes);
}

std::vector<uint32_t> TextOffsets(std::span<const Token> tokens, std::string_view text,
                                  const Tokenizer& tokenizer) {
  std::vector<uint32_t> offsets = {0};
  for (const Token token : tokens) {
    const size_t taken = BytesTakenBy(token, text, tokenizer);
    offsets.push_back(offsets.back() + CountCharacters(text.substr(0, taken)));
    text.remove_prefix(taken);
  }
  offsets.back() += CountCharacters(text);
  return offsets;
}

}  // namespace weft
