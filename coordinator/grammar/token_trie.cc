#include "coordinator/grammar/token_trie.h"

#include <algorithm>

namespace weft::grammar {

TokenTrie::TokenTrie(std::vector<Piece> pieces) {
  std::ranges::sort(pieces, {}, &Piece::bytes);
  std::vector<size_t> path;  // The last piece's nodes.
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) {
      nodes_[path.back()].end = static_cast<int32_t>(nodes_.size());
    }
  };
  std::string_view last;
  for (const auto& [bytes, token] : pieces) {
    if (bytes.empty()) continue;
    // A second token with the same bytes gets a last node of its own.
    const size_t common = std::ranges::mismatch(bytes, last).in1 - bytes.begin();
    climb_to(std::min(common, bytes.size() - 1));
    for (size_t depth = path.size(); depth < bytes.size(); ++depth) {
      path.push_back(nodes_.size());
      nodes_.push_back({static_cast<uint8_t>(bytes[depth]), static_cast<int32_t>(depth)});
    }
    nodes_.back().token = token;
    longest_ = std::max(longest_, bytes.size());
    last = bytes;
  }
  climb_to(0);
}

void TokenTrie::PermitAccepted(Automaton& automaton, Automaton::State state,
                               std::string& mask) const {
  std::vector<Automaton::State> at_depth(longest_ + 1, state);
  for (size_t i = 0; i < nodes_.size();) {
    const Node& node = nodes_[i];
    const Automaton::State next = automaton.Next(at_depth[node.depth], node.byte);
    if (next == Automaton::kRejected) {
      i = node.end;
      continue;
    }
    at_depth[node.depth + 1] = next;
    if (node.token >= 0) Permit(node.token, mask);
    ++i;
  }
}

}  // namespace weft::grammar
