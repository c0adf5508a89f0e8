#include "coordinator/text/added_tokens.h"

#include <string_view>

#include "coordinator/text/utf8.h"

namespace weft {

AddedTokens::AddedTokens(const Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const bool is_control = vocabulary.kind(token) == TokenKind::kControl;
    if (!is_control && vocabulary.kind(token) != TokenKind::kUserDefined) continue;
    const std::string_view spelling = vocabulary.spelling(token);
    // A spelling that is not text could match part of a character.
    if (spelling.empty() || !CheckUtf8(spelling).ok()) continue;
    is_first_byte_[static_cast<uint8_t>(spelling[0])] = true;
    size_t node = 0;
    for (const uint8_t byte : spelling) {
      const auto [edge, is_new] = edges_.try_emplace(node * 256 + byte, nodes_.size());
      if (is_new) nodes_.emplace_back();
      node = edge->second;
    }
    if (!nodes_[node].token) nodes_[node] = {token, is_control};
  }
}

std::optional<AddedTokens::Match> AddedTokens::Find(const MarkedText& text, size_t offset) const {
  const std::string_view bytes = text.view();
  for (size_t begin = offset; begin < bytes.size(); ++begin) {
    if (!is_first_byte_[static_cast<uint8_t>(bytes[begin])]) continue;
    std::optional<Match> longest;
    bool trusted = true;
    for (size_t i = begin, node = 0; i < bytes.size(); ++i) {
      const auto edge = edges_.find(node * 256 + static_cast<uint8_t>(bytes[i]));
      if (edge == edges_.end()) break;
      node = edge->second;
      trusted = trusted && text.IsTrusted(i);
      const auto& [token, is_control] = nodes_[node];
      if (token && (trusted || !is_control)) longest = Match{begin, i + 1, *token};
    }
    if (longest) return longest;
  }
  return std::nullopt;
}

}  // namespace weft
