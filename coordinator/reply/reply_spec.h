#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "coordinator/chat/reply_syntax.h"
#include "coordinator/grammar/constraint.h"
#include "coordinator/text/tokenizer.h"

namespace weft {

// What a request says about the way from tokens to its reply. The scheduler gets the rest.
struct ReplySpec {
  const Tokenizer* tokenizer = nullptr;
  int choices = 1;
  int beam_width = 0;  // 0 for sampling.
  double length_penalty = 1;
  std::optional<int> logprobs;

  std::vector<Token> end_tokens;
  std::vector<std::string> stops;
  bool is_chat = false;
  ReplySyntax syntax;
  uint64_t call_seed = 0;  // For the ids of calls.
  std::unique_ptr<grammar::Constraint> constraint;

  int64_t prompt_tokens = 0;
  int64_t score_from = 0;
  std::string echo;
  std::optional<Token> echoed_token;  // The prompt's first, which has no score.
  // Of each of the prompt's tokens and then of the reply, if offsets are to be reported.
  std::vector<uint32_t> text_offsets;
};

}  // namespace weft
