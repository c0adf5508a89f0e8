#pragma once

#include <cstdint>
#include <string_view>

#include "coordinator/chat/reply_parser.h"
#include "coordinator/reply/reply_spec.h"
#include "coordinator/text/output_text.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// Gives a token and its alternatives their texts, and drops the alternatives that nobody asked for.
void DescribeToken(const ReplySpec& spec, v1::TokenInfo& token);

// Turns one choice's tokens into its parts. A copy goes on independently; the spec must outlive
// them all.
class ChoiceWriter {
 public:
  ChoiceWriter(const ReplySpec& spec, int index);

  // What a token adds to this reply.
  std::string_view BytesOf(Token token) const;

  // Both add to `part`.
  void Write(v1::TokenInfo token, v1::Choice& part);
  void Finish(v1::FinishReason reason, v1::Choice& part);

  // By an end token, a stop string, or the only call that it may make.
  bool stopped() const { return has_end_token_ || text_.stopped() || parser_.done(); }

 private:
  bool IsEnd(Token token) const;

  const ReplySpec* spec_;
  OutputText text_;
  ReplyParser parser_;
  uint32_t characters_ = 0;
  bool has_end_token_ = false;
};

}  // namespace weft
