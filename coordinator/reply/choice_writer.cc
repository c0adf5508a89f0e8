#include "coordinator/reply/choice_writer.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/utf8.h"

namespace weft {

void DescribeToken(const ReplySpec& spec, v1::TokenInfo& token) {
  token.set_text(ValidUtf8(spec.tokenizer->Shown(token.id())));
  token.set_piece(std::string(spec.tokenizer->Piece(token.id())));
  auto& others = *token.mutable_top_logprobs();
  others.erase(others.begin() + std::min(others.size(), spec.logprobs.value_or(0)), others.end());
  for (v1::TokenInfo& other : others) DescribeToken(spec, other);
}

ChoiceWriter::ChoiceWriter(const ReplySpec& spec, int index)
    : spec_(&spec),
      text_(*spec.tokenizer, spec.stops, /*starts_text=*/spec.is_chat),
      parser_(spec.syntax, spec.call_seed + index) {}

bool ChoiceWriter::IsEnd(Token token) const {
  return std::ranges::count(spec_->end_tokens, token) > 0;
}

std::string_view ChoiceWriter::BytesOf(Token token) const {
  if (IsEnd(token)) return "";
  const auto& markers = spec_->syntax.markers;
  const auto marker = std::ranges::find(markers, token, &grammar::Piece::token);
  return marker != markers.end() ? marker->bytes : spec_->tokenizer->Piece(token);
}

void ChoiceWriter::Write(v1::TokenInfo token, v1::Choice& part) {
  const std::string_view bytes = BytesOf(token.id());
  has_end_token_ = IsEnd(token.id());
  parser_.Push(text_.PushPiece(bytes), part);
  if (!spec_->text_offsets.empty()) token.set_text_offset(spec_->text_offsets.back() + characters_);
  characters_ += CountCharacters(bytes);
  DescribeToken(*spec_, token);
  *part.add_tokens() = std::move(token);
}

void ChoiceWriter::Finish(v1::FinishReason reason, v1::Choice& part) {
  parser_.Push(text_.Finish(), part);
  parser_.Finish(part);
  if (stopped()) reason = v1::FINISH_REASON_STOP;
  const bool calls = reason == v1::FINISH_REASON_STOP && parser_.has_called();
  part.set_finish_reason(calls ? v1::FINISH_REASON_TOOL_CALLS : reason);
}

}  // namespace weft
