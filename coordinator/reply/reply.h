#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/reply/beam_search.h"
#include "coordinator/reply/choice_writer.h"
#include "coordinator/reply/reply_spec.h"
#include "coordinator/schedule/request.h"

namespace weft {

// Turns a request's updates into the parts of its reply, and into orders for its sequences. No I/O
// and no threads.
class Reply {
 public:
  explicit Reply(ReplySpec spec);
  Reply(const Reply&) = delete;

  absl::StatusOr<std::optional<Order>> Take(Update update);
  // What has been written since the last part, if that is worth sending.
  std::optional<v1::GenerateResponse> NextPart();

  bool done() const { return search_ ? search_->done() : unfinished_ == 0; }
  const v1::Usage& usage() const { return usage_; }

 private:
  struct Sample {
    ChoiceWriter writer;
    bool finished = false;
  };

  void AddPromptToken(v1::TokenInfo token);
  absl::StatusOr<std::optional<Order>> Continue(Update update);
  v1::Choice& ChoiceInPart(int index);

  const ReplySpec spec_;
  std::optional<BeamSearch> search_;  // Either this,
  std::vector<Sample> samples_;       // or these.
  int unfinished_;
  int64_t next_prompt_token_;
  v1::GenerateResponse part_;
  v1::Usage usage_;
};

}  // namespace weft
