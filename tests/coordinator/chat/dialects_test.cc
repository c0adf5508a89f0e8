// Every dialect's reader and grammar, alone and against each other.
#include <random>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/reply_grammar.h"
#include "coordinator/chat/reply_parser.h"
#include "coordinator/grammar/automaton.h"
#include "nlohmann/json.hpp"
#include "tests/coordinator/text/vocabularies.h"

namespace weft::testing::dialects_test {

using grammar::Automaton;

struct Family {
  const char* name;
  std::string_view template_source;  // Only what tells it from the others.
  // It thinks "Hm.", says "So.", and calls f with kArguments. ARGUMENTS stands for those.
  std::string_view reply;
  std::string_view second_call;  // Of g, without arguments, and whatever ends the calls.
};

void PrintTo(const Family& family, std::ostream* out) { *out << family.name; }

constexpr std::string_view kArguments = R"({"text": "é <b>\n\"}", "list": ["</arg_value>"]})";
constexpr std::string_view kSchema = R"({
  "properties": {"text": {"type": "string"}, "list": {"items": {"type": "string"}, "maxItems": 2},
                 "unit": {"$ref": "#/$defs/unit"}},
  "required": ["text"], "$defs": {"unit": {"enum": ["1", "\n", null]}}})";

constexpr Family kFamilies[] = {
    {"Qwen", "<think> <tool_call>",
     "<think>Hm.</think>So.\n<tool_call>\n{\"name\": \"f\", \"arguments\": "
     "ARGUMENTS}\n</tool_call>",
     "\n<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>"},
    {"QwenCoder", "<think> <tool_call> <parameter=",
     "<think>Hm.</think>So.\n\n<tool_call>\n<function=f>\n<parameter=text>\né "
     "<b>\n\"}\n</parameter>"
     "\n<parameter=list>\n[\"</arg_value>\"]\n</parameter>\n</function>\n</tool_call>",
     "\n<tool_call>\n<function=g>\n</function>\n</tool_call>"},
    {"Glm", "<think> <tool_call> <arg_key>",
     "\n<think>Hm.</think>\nSo.\n<tool_call>f\n<arg_key>text</arg_key>\n<arg_value>é <b>\n\"}"
     "</arg_value><arg_key>list</arg_key><arg_value>[\"</arg_value>\"]</arg_value>\n</tool_call>",
     "<tool_call>g</tool_call>"},
    {"Phi", "<think> <|/tool|>",
     R"(<think>Hm.</think>So.<|tool_call|>[{"name": "f", "arguments": ARGUMENTS})",
     R"(, {"name": "g", "arguments": {}}]<|/tool_call|>)"},
    {"Kimi", "<think> <|tool_calls_section_begin|>",
     "<think>Hm.</think>So.<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
     "<|tool_call_argument_begin|>ARGUMENTS<|tool_call_end|>",
     "<|tool_call_begin|>functions.g:1<|tool_call_argument_begin|>{}<|tool_call_end|>"
     "<|tool_calls_section_end|>"},
    {"DeepSeekV3", "<think> <｜tool▁calls▁begin｜> ```json",
     "<think>Hm.</think>So.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n"
     "```json\nARGUMENTS\n```<｜tool▁call▁end｜>",
     "\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>g\n```json\n{}\n```<｜tool▁call▁end｜>"
     "<｜tool▁calls▁end｜>"},
    {"DeepSeekV31", "<think> <｜tool▁calls▁begin｜>",
     "<think>Hm.</think>So.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>ARGUMENTS"
     "<｜tool▁call▁end｜>",
     "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
    {"Harmony", "<|start|>assistant<|channel|>",
     "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>So."
     "<|end|><|start|>assistant to=functions.f<|channel|>commentary json<|message|>ARGUMENTS",
     ""},
};

// A request with the tools f and g, to a model of one family.
class Asking {
 public:
  explicit Asking(std::string_view template_source)
      : dialect_(DialectOf({template_source, *tokenizer_})) {
    for (const auto& [name, schema] : {std::pair{"f", kSchema}, {"g", ""}}) {
      v1::Tool& tool = *request.mutable_chat()->add_tools();
      tool.set_name(name);
      tool.set_parameters(std::string(schema));
    }
  }

  void MakeStrict() {
    for (v1::Tool& tool : *request.mutable_chat()->mutable_tools()) tool.set_strict(true);
  }

  ReplySyntax Syntax() const { return SyntaxOfReply(request, {}, dialect_, {}, *tokenizer_); }

  void Say(const char* role, const char* content) {
    v1::Message& message = *request.mutable_chat()->add_messages();
    message.set_role(role);
    message.set_content(content);
  }

  // As the template gets them.
  ClientJson Messages() const {
    return Must(ParseClientJson(Must(ForTemplate(request.chat(), dialect_)).messages_json));
  }

  Automaton MakeAutomaton() const {
    grammar::Grammar grammar;
    const grammar::Rule root = Must(ReplyGrammar(request, Syntax(), grammar));
    Automaton automaton(std::move(grammar), root);
    automaton.AllowWork(int64_t{1} << 40);
    return automaton;
  }

  v1::Choice Parse(std::string_view text) const {
    const ReplySyntax syntax = Syntax();
    ReplyParser parser(syntax, 1);
    v1::Choice choice;
    parser.Push(text, choice);
    parser.Finish(choice);
    if (parser.has_called()) choice.set_finish_reason(v1::FINISH_REASON_TOOL_CALLS);
    return choice;
  }

  // As "reasoning|text|name arguments|…".
  std::string Sort(std::string_view text) const { return Summary(Parse(text)); }

  static std::string Summary(const v1::Choice& choice) {
    std::string summary = choice.reasoning() + "|" + choice.text();
    for (const v1::ToolCall& call : choice.tool_calls()) {
      summary += "|" + call.name() + " " + call.arguments();
    }
    return summary;
  }

  v1::GenerateRequest request;

 private:
  std::unique_ptr<Tokenizer> tokenizer_ =
      Must(Tokenizer::Load(SmallSentencePiece({"<｜tool▁calls▁begin｜>"})));
  Dialect dialect_;
};

Automaton::State Follow(Automaton& automaton, Automaton::State state, std::string_view text) {
  for (const char byte : text) state = automaton.Next(state, byte);
  return state;
}

class Dialects : public ::testing::TestWithParam<Family> {
 protected:
  // The script in pieces that end before each tag and after it, and pieces of trouble.
  std::vector<std::string> Fragments() const {
    std::vector<std::string> fragments = absl::StrSplit(
        "\",\\,{,},],\n, ,é,｜,null,</parameter>,<|end|><|start|>,<|channel|>final,<", ',');
    for (const char byte : script_) {
      if (byte == '<' || fragments.back().ends_with('>')) fragments.emplace_back();
      fragments.back() += byte;
    }
    return fragments;
  }

  // A random reply among those that the automaton accepts.
  std::string Walk(Automaton& automaton) {
    const std::vector<std::string> fragments = Fragments();
    std::string text;
    Automaton::State state = automaton.StateAt(automaton.start());
    while (automaton.MayGoOn(state) && !(automaton.MayEnd(state) && Below(40) == 0)) {
      std::string piece = fragments[Below(fragments.size())];
      if (Below(16) == 0) {
        piece.assign(1, static_cast<char>(Below(256)));
        while (Follow(automaton, state, piece) == Automaton::kRejected) ++piece[0];
      }
      const Automaton::State next = Follow(automaton, state, piece);
      if (next == Automaton::kRejected) continue;
      text += piece;
      state = next;
    }
    return ValidUtf8(text);
  }

  size_t Below(size_t limit) { return random_() % limit; }

  Asking asking_{GetParam().template_source};
  const std::string script_ =
      absl::StrReplaceAll(std::string(GetParam().reply), {{"ARGUMENTS", std::string(kArguments)}})
          .append(GetParam().second_call);
  std::mt19937 random_{1};
};

TEST_P(Dialects, ReadsAndAllowsTheFamilysOwnWayOfWriting) {
  asking_.MakeStrict();
  EXPECT_EQ(asking_.Sort(script_), fmt::format("Hm.|So.|f {}{}", kArguments,
                                               GetParam().second_call.empty() ? "" : "|g {}"));
  Automaton automaton = asking_.MakeAutomaton();
  EXPECT_TRUE(automaton.MayEnd(Follow(automaton, automaton.StateAt(automaton.start()), script_)));

  asking_.request.mutable_chat()->set_single_tool_call(true);
  EXPECT_EQ(asking_.Sort(script_), fmt::format("Hm.|So.|f {}", kArguments));
}

TEST_P(Dialects, PassesOnALongStringBeforeItEnds) {
  const ReplySyntax syntax = asking_.Syntax();
  ReplyParser parser(syntax, 1);
  v1::Choice part;
  parser.Push(script_.substr(0, script_.find("<b>") + 3), part);
  EXPECT_EQ(Asking::Summary(part), R"(Hm.|So.|f {"text": "é <b>)");
  EXPECT_FALSE(parser.has_called());
}

// The parser is replaced by a copy of itself at every part.
TEST_P(Dialects, AnyDivisionOfADamagedReplyAddsUpToTheWhole) {
  const std::vector<std::string> fragments = Fragments();
  const ReplySyntax syntax = asking_.Syntax();
  for (int round = 0; round < 1000; ++round) {
    std::string text = script_;
    for (size_t edits = Below(4); edits > 0; --edits) {
      text.replace(Below(text.size() + 1), Below(8), fragments[Below(fragments.size())]);
    }
    text = ValidUtf8(text.substr(0, Below(2 * text.size())));

    auto parser = std::make_unique<ReplyParser>(syntax, 1);
    v1::Choice sum;
    for (size_t begin = 0, end = 0; begin <= text.size(); begin = end) {
      end += 1 + Below(9);
      while (end < text.size() && IsContinuationByte(text[end])) ++end;
      v1::Choice part;
      parser = std::make_unique<ReplyParser>(*parser);
      parser->Push(text.substr(begin, end - begin), part);
      if (end > text.size()) parser->Finish(part);
      ASSERT_OK(CheckUtf8(Asking::Summary(part))) << text;
      sum.mutable_reasoning()->append(part.reasoning());
      sum.mutable_text()->append(part.text());
      for (const v1::ToolCall& call : part.tool_calls()) {
        if (!call.id().empty()) sum.add_tool_calls()->set_name(call.name());
        ASSERT_EQ(static_cast<int>(call.index()), sum.tool_calls_size() - 1) << text;
        sum.mutable_tool_calls()->rbegin()->mutable_arguments()->append(call.arguments());
      }
    }
    ASSERT_EQ(Asking::Summary(sum), asking_.Sort(text)) << text;
  }
}

bool FitsItsSchema(const v1::ToolCall& call) {
  if (call.name() != "f") return call.name() == "g" && call.arguments() == "{}";
  ClientJson arguments = ParseClientJson(call.arguments()).value_or(ClientJson());
  if (!arguments.is_object()) return false;
  const ClientJson list = arguments.value("list", ClientJson::array());
  const ClientJson& unit = arguments["unit"];
  return (unit.is_null() || unit == "1" || unit == "\n") && arguments["text"].is_string() &&
         list.is_array() && list.size() <= 2 && std::ranges::all_of(list, &ClientJson::is_string) &&
         arguments.size() == (arguments.contains("list") ? 3U : 2U);
}

TEST_P(Dialects, WhateverTheGrammarAllowsIsReadAsValidCalls) {
  asking_.MakeStrict();
  for (const auto choice : {v1::Chat::TOOL_CHOICE_AUTO, v1::Chat::TOOL_CHOICE_REQUIRED}) {
    asking_.request.mutable_chat()->set_tool_choice(choice);
    Automaton automaton = asking_.MakeAutomaton();
    int calls = 0;
    for (int round = 0; round < 100; ++round) {
      const std::string text = Walk(automaton);
      const v1::Choice reply = asking_.Parse(text);
      for (const v1::ToolCall& call : reply.tool_calls()) {
        ASSERT_TRUE(FitsItsSchema(call)) << text << "\nwas read as\n" << Asking::Summary(reply);
      }
      calls += reply.tool_calls_size();
      if (choice == v1::Chat::TOOL_CHOICE_AUTO) continue;
      ASSERT_EQ(reply.finish_reason(), v1::FINISH_REASON_TOOL_CALLS) << text;
      ASSERT_EQ(reply.text(), "") << text;
    }
    EXPECT_GT(calls, 10);
  }
}

TEST_P(Dialects, JsonThatFollowsASchemaIsTextWhateverItSpells) {
  asking_.request.set_json_schema(R"({"items": {"type": "string"}, "minItems": 3})");
  asking_.MakeStrict();
  Automaton automaton = asking_.MakeAutomaton();
  int values = 0;
  for (int round = 0; round < 100; ++round) {
    const std::string text = Walk(automaton);
    const v1::Choice reply = asking_.Parse(text);
    if (reply.text().empty() && !reply.tool_calls().empty()) continue;
    ASSERT_TRUE(ParseClientJson(reply.text()).ok() && reply.tool_calls().empty()) << text;
    ++values;
  }
  EXPECT_GT(values, 0);
}

INSTANTIATE_TEST_SUITE_P(Chat, Dialects, ::testing::ValuesIn(kFamilies),
                         ::testing::PrintToStringParamName());

TEST(Harmony, SortsMessagesByTheirHeaders) {
  const Asking asking("<|start|>assistant<|channel|>");
  EXPECT_EQ(
      asking.Sort("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>analysis"
                  "<|message|>b<|end|><|start|>assistant<|channel|>final<|message|>c<|end|>"),
      "a\n\nb|c");
  EXPECT_EQ(asking.Sort("<|channel|>final<|message|>Is <|end|> a tag? "), "|Is <|end|> a tag? ");
  EXPECT_EQ(asking.Sort("<|channel|>commentary<|channel|>analysis<|message|>a"), "a|");
  EXPECT_EQ(asking.Sort("<|channel|>analysis to=python code<|message|>1 + 1"), "1 + 1|");
  EXPECT_EQ(asking.Sort("<|channel|>analysis to=functions.g<|message|> {} "), "||g {}");
  EXPECT_EQ(asking.Sort("<|channel|>commentary to=g<|message|>{}"), "||g {}");
  EXPECT_EQ(asking.Sort("<|channel|>comm"), "|");
  EXPECT_EQ(asking.Sort("today, no header"), "|today, no header");
}

TEST(Harmony, AToolWithoutParametersNeedsNoBody) {
  const Asking asking("<|start|>assistant<|channel|>");
  const v1::Choice reply = asking.Parse("<|channel|>commentary to=functions.g<|message|>");
  EXPECT_EQ(Asking::Summary(reply), "||g {}");
  EXPECT_EQ(reply.finish_reason(), v1::FINISH_REASON_TOOL_CALLS);
  EXPECT_EQ(asking.Sort("<|channel|>commentary to=functions.g<|message|><|end|>"), "||g {}");
  EXPECT_EQ(asking.Sort("<|channel|>commentary to=functions.f<|message|>"), "||f ");
}

TEST(JsonCalls, MayLackTheirLastBrace) {
  const v1::Choice reply =
      Asking("<tool_call>")
          .Parse("<tool_call>{\"name\":\"f\",\"arguments\":{\"a\":1}\n</tool_call>");
  EXPECT_EQ(Asking::Summary(reply), R"(||f {"a":1})");
  EXPECT_EQ(reply.finish_reason(), v1::FINISH_REASON_TOOL_CALLS);
}

TEST(QwenCoder, AToolsNameWillDoForTheMarker) {
  Asking asking("<tool_call> <parameter=");
  EXPECT_EQ(asking.Sort("So.\n<function=f>\n<parameter=text>\na\n</parameter>\n</function>\n"
                        "</tool_call>\n<function=g>\n</function>"),
            R"(|So.|f {"text": "a"}|g {})");
  EXPECT_EQ(asking.Sort("Use <function=h> or <function="), "|Use <function=h> or <function=");
  asking.MakeStrict();
  EXPECT_EQ(asking.Sort("<function=f></function>"), "|<function=f></function>");
}

TEST(QwenCoder, ACallEndsThoughtsButAMentionDoesNot) {
  const Asking asking("<think> <tool_call> <parameter=");
  EXPECT_EQ(asking.Sort("<think>Hm.\n<tool_call>\n<function=g>\n</function>\n</tool_call></think>"),
            "Hm.||g {}");
  EXPECT_EQ(asking.Sort("<think>No <tool_call> here.</think>So."), "No <tool_call> here.|So.");
  EXPECT_EQ(asking.Sort("<think>No <tool_call></think>So."), "No <tool_call>|So.");
  EXPECT_EQ(asking.Sort("<think>No <tool_call>"), "No <tool_call>|");
}

TEST(Mistral, NewerTemplatesFrameEachCall) {
  Asking asking("[TOOL_CALLS] [ARGS]");
  asking.MakeStrict();
  constexpr std::string_view kCalls =
      R"(So.[TOOL_CALLS]f[CALL_ID]abcDEF123[ARGS]{"text": "a"}[TOOL_CALLS]g[ARGS]{})";
  EXPECT_EQ(asking.Sort(kCalls), R"(|So.|f {"text": "a"}|g {})");
  Automaton automaton = asking.MakeAutomaton();
  EXPECT_TRUE(automaton.MayEnd(Follow(automaton, automaton.StateAt(automaton.start()), kCalls)));
  EXPECT_EQ(asking.Sort(R"([TOOL_CALLS][{"name": "g"}])"), "||g {}");
}

TEST(Conversation, JoinsSystemMessagesOnlyForTemplatesThatTakeOne) {
  for (const auto& [source, joins] : {std::pair{"<|start|>assistant<|channel|>", true},
                                      {"<tool_call> must be at the beginning", true},
                                      {"[TOOL_CALLS] initial optional system message", true},
                                      {"<tool_call>", false}}) {
    Asking asking(source);
    asking.Say("system", "a");
    asking.Say("developer", "b");
    asking.Say("user", "?");
    asking.Say("system", "c");
    const ClientJson messages = asking.Messages();
    EXPECT_EQ(messages.size(), joins ? 2U : 4U) << source;
    EXPECT_EQ(messages[0].value("content", ""), joins ? "a\n\nb\n\nc" : "a") << source;
  }
}

TEST(Conversation, BrokenArgumentsAreEmptyForTemplatesThatListThem) {
  for (const auto& [source, shown] : {std::pair{"<tool_call> <parameter=", "{}"},
                                      {"<tool_call> <arg_key>", "{}"},
                                      {"<tool_call>", R"("{cut")"}}) {
    Asking asking(source);
    asking.Say("assistant", "");
    asking.request.mutable_chat()->mutable_messages(0)->add_tool_calls()->set_arguments("{cut");
    EXPECT_EQ(ToText(asking.Messages()[0]["tool_calls"][0]["function"]["arguments"]), shown);
  }
}

TEST(TaggedCalls, WhatMayBeAStringHasAnyOtherTypeThatItSpells) {
  Asking asking("<tool_call> <arg_key>");
  asking.request.mutable_chat()->mutable_tools(0)->set_parameters(
      R"({"properties": {"a": {"anyOf": [{"type": "string"}, {"type": "array"}]}}})");
  for (const auto& [text, json] : {std::pair{"[1]", "[1]"}, {"[1", R"("[1")"}, {"7", R"("7")"}}) {
    const std::string call =
        fmt::format("<tool_call>f<arg_key>a</arg_key><arg_value>{}</arg_value></tool_call>", text);
    EXPECT_EQ(asking.Sort(call), fmt::format(R"(||f {{"a": {}}})", json));
  }
}

TEST(Kimi, ReadsCallsThatStrayFromTheForm) {
  const Asking asking("<think> <|tool_calls_section_begin|>");
  EXPECT_EQ(asking.Sort("<think>Hm.<|tool_calls_section_begin|> <|tool_call_begin|> a:b:12 "
                        "<|tool_call_argument_begin|> {} <|tool_call_end|> <|tool_call_begin|>"
                        "functions.g<|tool_call_argument_begin|><|tool_call_end|>"),
            "Hm.||a:b {}|g {}");
}

TEST(DeepSeek, NeedsTheTokensOfItsCalls) {
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece()));
  EXPECT_EQ(DialectOf({"<｜tool▁calls▁begin｜>", *tokenizer}).markers[0], kCallStart);
}

TEST(RequiredCalls, HaveAnObjectForArgumentsWhateverTheSchemaOmits) {
  Asking asking("<tool_call>");
  asking.request.mutable_chat()->mutable_tools(0)->set_parameters(R"({"title": "Nothing"})");
  asking.request.mutable_chat()->set_required_tool("f");
  Automaton automaton = asking.MakeAutomaton();
  const Automaton::State before = Follow(automaton, automaton.StateAt(automaton.start()),
                                         "<tool_call>\n{\"name\": \"f\", \"arguments\": ");
  EXPECT_NE(Follow(automaton, before, "{"), Automaton::kRejected);
  EXPECT_EQ(Follow(automaton, before, "["), Automaton::kRejected);
}

TEST(TaggedCalls, AreJsonWithinWhereTagsCannotKeepToTheSchema) {
  for (const char* schema : {R"({"properties": {"a": {"type": "string", "maxLength": 1}}})",
                             R"({"properties": {"a": {"type": ["string", "integer"]}}})",
                             R"({"additionalProperties": {"type": "string"}})"}) {
    Asking asking("<tool_call> <arg_key>");
    asking.request.mutable_chat()->mutable_tools(0)->set_parameters(schema);
    asking.request.mutable_chat()->set_required_tool("f");
    Automaton automaton = asking.MakeAutomaton();
    const Automaton::State start = automaton.StateAt(automaton.start());
    constexpr std::string_view kCall = "<tool_call>f\n{\"a\": \"1\"}\n</tool_call>";
    EXPECT_TRUE(automaton.MayEnd(Follow(automaton, start, kCall))) << schema;
    EXPECT_EQ(Follow(automaton, start, "<tool_call>f\n<arg_key>"), Automaton::kRejected) << schema;
    EXPECT_EQ(asking.Sort(kCall), R"(||f {"a": "1"})");
  }
}

}  // namespace weft::testing::dialects_test
