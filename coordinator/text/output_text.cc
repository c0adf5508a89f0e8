#include "coordinator/text/output_text.h"

#include <algorithm>
#include <utility>

namespace weft {

OutputText::StopMatcher::StopMatcher(std::string stop)
    : stop_(std::move(stop)), borders_(stop_.size()) {
  for (size_t i = 2; i < stop_.size(); ++i) borders_[i] = Advance(borders_[i - 1], stop_[i - 1]);
}

size_t OutputText::StopMatcher::Advance(size_t matched, char byte) const {
  while (matched > 0 && stop_[matched] != byte) matched = borders_[matched];
  return stop_[matched] == byte ? matched + 1 : 0;
}

OutputText::OutputText(const Tokenizer& tokenizer, std::vector<std::string> stops, bool starts_text)
    : tokenizer_(&tokenizer), drops_space_(starts_text && tokenizer.adds_leading_space()) {
  std::erase(stops, "");
  // A stop string that is valid UTF-8 can only match whole characters.
  for (const std::string& stop : stops) stops_.emplace_back(ValidUtf8(stop));
}

std::string OutputText::PushPiece(std::string_view piece) {
  if (stopped_ || piece.empty()) return "";
  if (std::exchange(drops_space_, false) && piece.front() == ' ') piece.remove_prefix(1);

  incomplete_ += piece;
  const size_t complete = incomplete_.size() - IncompleteUtf8Tail(incomplete_);
  const std::string text = ValidUtf8(std::string_view{incomplete_}.substr(0, complete));
  incomplete_.erase(0, complete);
  return MatchStops(text);
}

std::string OutputText::Finish() {
  if (stopped_) return "";
  const std::string text = MatchStops(ValidUtf8(std::exchange(incomplete_, "")));
  return text + std::exchange(held_, "");
}

std::string OutputText::MatchStops(std::string_view text) {
  for (const char byte : text) {
    held_ += byte;
    size_t longest_complete = 0;
    for (StopMatcher& stop : stops_) {
      stop.Push(byte);
      if (stop.complete()) longest_complete = std::max(longest_complete, stop.matched());
    }
    if (longest_complete > 0) {
      stopped_ = true;
      held_.resize(held_.size() - longest_complete);
      return std::exchange(held_, "");
    }
  }
  size_t claimed = 0;
  for (const StopMatcher& stop : stops_) claimed = std::max(claimed, stop.matched());
  std::string released = held_.substr(0, held_.size() - std::min(claimed, held_.size()));
  held_.erase(0, released.size());
  return released;
}

}  // namespace weft
