#include "coordinator/text/chat_format.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/json_reader.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/utf8.h"
#include "coordinator/text/vocabulary.h"

namespace weft {
namespace {

using jinja::Budget;
using jinja::Dict;
using jinja::Fail;
using jinja::Type;
using jinja::Value;

constexpr std::string_view kErrorContext = "chat template";

// Templates write turn markers as '<|' + role + '|>', so a role must be able to complete one. Any
// other role stays text, or it could spell any marker at all.
constexpr std::string_view kTrustedRoles[] = {"system", "developer", "user", "assistant", "tool"};

Value Trusted(Budget& budget, std::string_view text) {
  return Value::String(budget, MarkedText::Trusted(text));
}

void JoinAdditionToContent(Budget& budget, Dict& message) {
  const Value* addition = message.Find(kAdditionKey);
  const Value* content = message.Find("content");
  if (addition == nullptr || content == nullptr) return;
  MarkedText text = content->text();
  bool trusted = true;
  for (const Value& run : addition->items())
    text.Append(run.view(), std::exchange(trusted, !trusted));
  message.Set(Trusted(budget, "content"), Value::String(budget, std::move(text)));
}

Value ReadMessages(Budget& budget, const Chat& chat) {
  const Value list = jinja::ReadJson(budget, chat.messages_json, "the messages");
  if (!list.is(Type::kList)) Fail("the messages must be an array, not {}", list.type_name());
  std::vector<Value> messages;
  for (const Value& message : list.items()) {
    if (!message.is(Type::kDict)) {
      Fail("message {} must be an object, not {}", messages.size(), message.type_name());
    }
    Dict fields = message.dict();
    const Value* role = fields.Find("role");
    if (role != nullptr && role->is_string() && std::ranges::count(kTrustedRoles, role->view())) {
      fields.Set(Trusted(budget, "role"), Trusted(budget, role->view()));
    }
    JoinAdditionToContent(budget, fields);
    messages.push_back(Value::FromDict(budget, std::move(fields)));
  }
  return Value::List(budget, std::move(messages));
}

// The variables that `transformers` gives a template.
Dict MakeVariables(Budget& budget, const Chat& chat, const Vocabulary& vocabulary) {
  Dict variables;
  const auto set = [&](std::string_view name, const Value& value) {
    variables.Set(Trusted(budget, name), value);
  };
  const Vocabulary::Roles& roles = vocabulary.roles();
  for (const auto& [name, token] : {std::pair{"bos_token", roles.bos},
                                    {"eos_token", roles.eos},
                                    {"unk_token", roles.unknown},
                                    {"pad_token", roles.padding}}) {
    if (token) set(name, Trusted(budget, ValidUtf8(vocabulary.spelling(*token))));
  }
  set("tools",
      chat.tools_json.empty() ? Value() : jinja::ReadJson(budget, chat.tools_json, "the tools"));
  set("documents", Value());
  set("messages", ReadMessages(budget, chat));
  set("add_generation_prompt", Value::Bool(chat.add_generation_prompt));
  if (chat.variables_json.empty()) return variables;

  const Value extra = jinja::ReadJson(budget, chat.variables_json, "the variables");
  if (!extra.is(Type::kDict)) Fail("the variables must be an object, not {}", extra.type_name());
  for (const auto& [name, value] : extra.dict().entries()) {
    if (name.view() == "messages" || name.view() == "add_generation_prompt" ||
        (name.view() == "tools" && !chat.tools_json.empty())) {
      Fail("the variable '{}' follows from the request, and cannot be set", name.view());
    }
    variables.Set(name, value);
  }
  return variables;
}

// Some templates let white space slip out before their start token.
bool StartsWith(const std::vector<Token>& tokens, Token start, const Tokenizer& tokenizer) {
  const auto first = std::ranges::find_if(tokens, [&](Token token) {
    const std::string_view piece = tokenizer.Piece(token);
    return piece.empty() || piece.find_first_not_of(" \t\n") != std::string_view::npos;
  });
  return first != tokens.end() && *first == start;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatFormat>> ChatFormat::Load(std::string_view template_source,
                                                             const Tokenizer& tokenizer) {
  absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(template_source);
  if (!parsed.ok()) return Annotate(parsed.status(), kErrorContext);
  return std::unique_ptr<ChatFormat>(
      new ChatFormat(std::make_unique<jinja::Template>(*std::move(parsed)), tokenizer));
}

ChatFormat::ChatFormat(std::unique_ptr<const jinja::Template> parsed, const Tokenizer& tokenizer)
    : template_(std::move(parsed)), tokenizer_(tokenizer) {}

ChatFormat::~ChatFormat() = default;

absl::StatusOr<std::vector<Token>> ChatFormat::Encode(const Chat& chat) const {
  WEFT_ASSIGN_OR_RETURN(const MarkedText text, RenderMarked(chat));
  WEFT_ASSIGN_OR_RETURN(std::vector<Token> tokens, tokenizer_.EncodeMarked(text));
  const std::optional<Token> bos = tokenizer_.bos();
  if (bos && !StartsWith(tokens, *bos, tokenizer_)) tokens.insert(tokens.begin(), *bos);
  return tokens;
}

absl::StatusOr<std::string> ChatFormat::Render(const Chat& chat) const {
  WEFT_ASSIGN_OR_RETURN(const MarkedText text, RenderMarked(chat));
  return std::string(text.view());
}

absl::StatusOr<MarkedText> ChatFormat::RenderMarked(const Chat& chat) const {
  absl::StatusOr<MarkedText> text = template_->Render(
      [&](Budget& budget) { return MakeVariables(budget, chat, tokenizer_.vocabulary()); });
  if (!text.ok()) return Annotate(text.status(), kErrorContext);
  return text;
}

}  // namespace weft
