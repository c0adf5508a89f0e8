// Readers of one call of a tool, which take it a byte at a time as the model writes it.
#pragma once

#include <optional>
#include <string>

#include "coordinator/chat/reply_syntax.h"

namespace weft {

struct CallSoFar {
  std::optional<std::string> name;
  std::string arguments;  // JSON. Readers only append to it, so it may be emptied at any time.
};

enum class CallProgress { kMore, kDone, kMalformed };

// {"name": "f", "arguments": {"x": 1}}, in either order. The first byte must be the brace.
class JsonCallReader {
 public:
  CallProgress Push(char byte, CallSoFar& call);

 private:
  bool in_arguments() const { return key_ == R"("arguments")" || key_ == R"("parameters")"; }
  bool EndMember(CallSoFar& call);

  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  std::optional<std::string> key_;  // With its quotes, once its colon has come.
  std::string text_;                // Of the key or the value, unless that is being passed on.
  bool has_arguments_ = false;
};

// <function=f><parameter=x>1</parameter></function>, as Qwen3-Coder writes it. A value is bare
// text, so only the tool's schema tells the string "1" from the number.
class TaggedCallReader {
 public:
  explicit TaggedCallReader(const ReplySyntax& syntax) : syntax_(&syntax) {}

  CallProgress Push(char byte, CallSoFar& call);
  // Passes on a value that was cut short.
  void Finish(CallSoFar& call);

 private:
  CallProgress ReadTag(CallSoFar& call);

  const ReplySyntax* syntax_;
  std::string text_;  // Of a tag, or of a value.
  std::optional<std::string> parameter_;
  bool has_arguments_ = false;
};

}  // namespace weft
