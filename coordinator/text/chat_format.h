#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/token.h"
#include "coordinator/text/marked_text.h"
#include "coordinator/text/tokenizer.h"

namespace weft {

namespace jinja {
class Template;
}

// A message's field for text that Weft adds to its content where the template falls short: an array
// of strings, which are trusted and untrusted in turn.
inline constexpr char kAdditionKey[] = "weft_addition";

struct Chat {
  std::string messages_json;   // An array of objects, in OpenAI's shape.
  std::string variables_json;  // An object, or empty: chat_template_kwargs.
  bool add_generation_prompt = true;
  std::string tools_json;  // An array, or empty.
};

// A model's chat template, applied as `transformers` applies it. Thread-safe.
class ChatFormat {
 public:
  // Refuses a construct that the interpreter lacks, by name and line. The tokenizer must outlive
  // the format.
  static absl::StatusOr<std::unique_ptr<ChatFormat>> Load(std::string_view template_source,
                                                          const Tokenizer& tokenizer);
  ~ChatFormat();

  // The prompt, with one start token if the template or the model asks for it. Only the template's
  // own text spells control tokens. A chat that the template rejects, or that takes it past a
  // limit, is InvalidArgument.
  absl::StatusOr<std::vector<Token>> Encode(const Chat& chat) const;

  // The prompt as text, to show. Encoding this would let the chat's text spell control tokens.
  absl::StatusOr<std::string> Render(const Chat& chat) const;

 private:
  ChatFormat(std::unique_ptr<const jinja::Template> parsed, const Tokenizer& tokenizer);
  absl::StatusOr<MarkedText> RenderMarked(const Chat& chat) const;

  std::unique_ptr<const jinja::Template> template_;
  const Tokenizer& tokenizer_;
};

}  // namespace weft
