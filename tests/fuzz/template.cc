#include "tests/fuzz/targets.h"

namespace weft::fuzz {

void Template(std::string_view input) {
  const auto format = ChatFormat::Load(input, Model().tokenizer());
  if (!format.ok()) return;
  const Chat chat = {
      .messages_json = R"([{"role": "system", "content": "é <s>"}, {"role": "user", "content": ""},
          {"role": "assistant", "content": "<think>a</think>", "tool_calls": [
              {"id": "123456789", "function": {"name": "f", "arguments": {"x": [1, 2.5, null]}}}]},
          {"role": "tool", "tool_call_id": "123456789", "content": "b"}])",
      .tools_json = R"([{"type": "function", "function": {"name": "f", "description": "d",
          "parameters": {"type": "object", "properties": {"x": {"type": "array"}}}}}])"};
  (*format)->Render(chat).IgnoreError();
}

}  // namespace weft::fuzz
