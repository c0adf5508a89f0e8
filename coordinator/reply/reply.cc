#include "coordinator/reply/reply.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace weft {

Reply::Reply(ReplySpec spec)
    : spec_(std::move(spec)),
      unfinished_(spec_.choices),
      next_prompt_token_(spec_.echoed_token ? 0 : spec_.score_from) {
  usage_.set_prompt_tokens(spec_.prompt_tokens);
  if (spec_.echoed_token) {
    v1::TokenInfo first;
    first.set_id(*spec_.echoed_token);
    AddPromptToken(std::move(first));
  }
  if (spec_.beam_width > 0) {
    search_.emplace(spec_);
    return;
  }
  for (int i = 0; i < spec_.choices; ++i) {
    samples_.push_back({ChoiceWriter(spec_, i)});
    ChoiceInPart(i).set_text(spec_.echo);
  }
}

absl::StatusOr<std::optional<Order>> Reply::Take(Update update) {
  WEFT_RETURN_IF_ERROR(update.error);
  if (update.sequence == 0) usage_.set_cached_tokens(update.cached_tokens);
  for (v1::TokenInfo& token : update.scored) AddPromptToken(std::move(token));
  if (!search_) return Continue(std::move(update));

  std::optional<Order> order;
  if (update.generated) order = search_->Take(std::move(update));
  if (search_->done()) search_->WriteBest(part_);
  for (const v1::Choice& best : part_.choices()) {
    usage_.set_completion_tokens(usage_.completion_tokens() + best.tokens_size());
  }
  return order;
}

std::optional<v1::GenerateResponse> Reply::NextPart() {
  const bool echo_is_incomplete = spec_.echoed_token && next_prompt_token_ < spec_.prompt_tokens;
  if (part_.choices().empty() || echo_is_incomplete) return std::nullopt;
  if (done()) *part_.mutable_usage() = usage_;
  return std::exchange(part_, {});
}

void Reply::AddPromptToken(v1::TokenInfo token) {
  if (!spec_.text_offsets.empty()) token.set_text_offset(spec_.text_offsets[next_prompt_token_]);
  ++next_prompt_token_;
  DescribeToken(spec_, token);
  *part_.add_prompt_tokens() = std::move(token);
}

absl::StatusOr<std::optional<Order>> Reply::Continue(Update update) {
  Sample& sample = samples_[update.sequence];
  // Steps that were in flight when it stopped still report.
  if (sample.finished) return std::optional<Order>();
  v1::Choice& choice = ChoiceInPart(update.sequence);
  bool stops = false;
  TokenMask mask;
  if (update.generated) {
    usage_.set_completion_tokens(usage_.completion_tokens() + 1);
    const std::string_view bytes = sample.writer.BytesOf(update.generated->id());
    sample.writer.Write(*std::move(update.generated), choice);
    stops = sample.writer.stopped();
    if (spec_.constraint && !stops) {
      WEFT_ASSIGN_OR_RETURN(mask, spec_.constraint->After(update.sequence, bytes));
      stops = mask == nullptr;
    }
  }

  std::optional<Order> order;
  if (stops || update.finished()) {
    sample.writer.Finish(stops ? v1::FINISH_REASON_STOP : update.finish, choice);
    sample.finished = true;
    --unfinished_;
    if (!update.finished()) order = End{update.sequence};
  } else if (mask) {
    order = Allow{update.sequence, mask};
  }
  return order;
}

v1::Choice& Reply::ChoiceInPart(int index) {
  auto& choices = *part_.mutable_choices();
  if (index < choices.size() && std::cmp_equal(choices[index].index(), index)) {
    return choices[index];  // The first part has them all, and may be held back.
  }
  choices.Add()->set_index(index);
  return *choices.rbegin();
}

}  // namespace weft
