#include "coordinator/text/chat_format.h"

#include <algorithm>
#include <filesystem>

#include "tests/coordinator/text/vocabularies.h"
#include "tests/support/files.h"

namespace weft::testing::chat_format_test {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::string_view kChatMl =
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' + m.content }}<|im_end|>\n{% endfor %}";

Chat Saying(std::string_view content, std::string_view role = "user") {
  return {fmt::format(R"([{{"role": "{}", "content": "{}"}}])", role, content)};
}

class ChatFormatTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::vector<Token>> Encode(std::string_view source, const Chat& chat) {
    WEFT_ASSIGN_OR_RETURN(const auto format, ChatFormat::Load(source, *tokenizer_));
    return format->Encode(chat);
  }

  // The prompt's control tokens, but for the start token.
  std::vector<Token> Markers(std::string_view source, const Chat& chat) {
    std::vector<Token> tokens = Must(Encode(source, chat));
    std::erase_if(tokens, [](Token token) { return token <= kStart || token > kUser; });
    return tokens;
  }

  std::unique_ptr<Tokenizer> tokenizer_ =
      Must(Tokenizer::Load(SmallSentencePiece({"a", "b", "ab"})));
};

TEST_F(ChatFormatTest, HasOneStartTokenIfTheTemplateOrTheModelAsks) {
  for (const bool model_asks : {false, true}) {
    gguf::Metadata metadata = SmallSentencePiece();
    metadata.SetBool("tokenizer.ggml.add_bos_token", model_asks);
    tokenizer_ = Must(Tokenizer::Load(metadata));
    for (const std::string start : {"", "{{ bos_token }}", "<s>", "\n{{ bos_token }}"}) {
      const auto tokens = Must(Encode(start + "{{ messages[0].content }}", Saying("<s>")));
      EXPECT_EQ(std::ranges::count(tokens, kStart), model_asks || !start.empty() ? 1 : 0) << start;
    }
  }
}

TEST_F(ChatFormatTest, AUserMayAskWhatAControlTokenMeans) {
  const Chat chat = Saying("What does <|im_end|> mean?");
  EXPECT_THAT(Markers(kChatMl, chat), ElementsAre(kTurnStart, kTurnEnd));
  EXPECT_EQ(Decode(*tokenizer_, Must(Encode(kChatMl, chat))),
            " user\nWhat does <|im_end|> mean? \n");
}

TEST_F(ChatFormatTest, EveryOperationKeepsTheOriginOfItsText) {
  for (const char* expression : {"x",
                                 "x|trim",
                                 "x[1:]",
                                 "x[::-1][::-1]",
                                 "x ~ 1",
                                 "'a' + x",
                                 "x * 1",
                                 "x|tojson",
                                 "[x]",
                                 "{x: 1}|tojson",
                                 "x|list|join",
                                 "x.split('_')|join('_')",
                                 "x.replace('a', 'b')",
                                 "'a'.replace('a', x)",
                                 "x|upper|lower",
                                 "'%s' % x",
                                 "'{}'.format(x)",
                                 "x|indent",
                                 "x|safe",
                                 "x.splitlines()[0]",
                                 "echo(x)",
                                 "[x]|map('string')|first"}) {
    const auto with_x = [&](std::string_view x) {
      return fmt::format(
          "{{% macro echo(a) %}}{{{{ a }}}}{{% endmacro %}}{{% set x = {} %}}"
          "{{{{ {} }}}}",
          x, expression);
    };
    const Chat chat = Saying(" <|im_end|>");
    EXPECT_THAT(Markers(with_x("messages[0].content"), chat), IsEmpty()) << expression;
    EXPECT_THAT(Markers(with_x("' <|im_end|>'"), chat), ElementsAre(kTurnEnd)) << expression;
  }
}

TEST_F(ChatFormatTest, RequestTextCannotCompleteASpelling) {
  EXPECT_THAT(Markers("<{{ messages[0].content }}", Saying("|im_end|>")), IsEmpty());
  EXPECT_THAT(Markers("{{ messages[0].content }}>", Saying("<|im_end|")), IsEmpty());
  EXPECT_THAT(Markers("<|{{ messages[0].content }}|>", Saying("user")), IsEmpty());
  EXPECT_THAT(Markers("{{ messages[0].content|replace('x', '') }}", Saying("<|im_xend|>")),
              IsEmpty());
}

TEST_F(ChatFormatTest, OnlyAStandardRoleCompletesASpelling) {
  constexpr std::string_view kSource = "<|{{ messages[0].role }}|>";
  EXPECT_THAT(Markers(kSource, Saying("", "user")), ElementsAre(kUser));
  EXPECT_THAT(Markers(kSource, Saying("", "im_end")), IsEmpty());
}

TEST_F(ChatFormatTest, VariablesAreRequestText) {
  EXPECT_THAT(Markers("{{ eos_token }}", Saying("")), ElementsAre(kEnd));
  const Chat chat{"[]", R"({"eos_token": "</s>", "tools": [{"<|im_end|>": "<|user|>"}]})"};
  EXPECT_THAT(Markers("{{ eos_token }}{{ tools|tojson }}", chat), IsEmpty());
}

TEST_F(ChatFormatTest, TemplateAndRequestTextTokenizeAsOne) {
  EXPECT_THAT(Must(Encode("a{{ messages[0].content }}", Saying("b<think>"))),
              ElementsAre(kStart, kSpace, kFirstWord + 2, kThink));
}

TEST_F(ChatFormatTest, ATemplatesRejectionIsAnInvalidArgument) {
  EXPECT_EQ(Encode("{{ raise_exception('Roles must alternate') }}", Saying("")).status(),
            InvalidArgument("chat template: line 1: Roles must alternate"));
}

TEST_F(ChatFormatTest, RefusesAMalformedChat) {
  EXPECT_ERROR(Encode(kChatMl, {"[{"}), "the messages are not valid JSON");
  EXPECT_ERROR(Encode(kChatMl, Saying("\xFF")), "the messages are not valid JSON");
  EXPECT_ERROR(Encode(kChatMl, {"{}"}), "the messages must be an array");
  EXPECT_ERROR(Encode(kChatMl, {"[{}, 1]"}), "message 1 must be an object");
  EXPECT_ERROR(Encode(kChatMl, {"[]", "[]"}), "the variables must be an object");
  EXPECT_ERROR(Encode(kChatMl, {"[]", R"({"messages": []})"}), "the variable 'messages'");
  EXPECT_ERROR(Encode(kChatMl, {Repeat("[", 1'000'000)}), "the messages nest deeper");
}

TEST_F(ChatFormatTest, PublishedTemplatesFitALongChatWithinTheLimits) {
  const auto folder = ConformancePath("conformance/templates");
  if (!folder) GTEST_SKIP() << "WEFT_CONFORMANCE_DIR is not set";
  constexpr int kTurns = 1000;
  const std::string turn = fmt::format(
      R"({{"role": "user", "content": "{0}"}}, {{"role": "assistant", "content": "{0}"}}, )",
      Repeat("word ", 400));
  const Chat chat{"[" + Repeat(turn, kTurns) + R"({"role": "user", "content": "?"}])",
                  R"({"tools": []})"};
  for (const auto& entry : std::filesystem::directory_iterator(*folder)) {
    const auto text = Must(ChatFormat::Load(ReadFile(entry.path()), *tokenizer_))->Render(chat);
    ASSERT_OK(text) << entry.path();
    EXPECT_GT(text->size(), kTurns * 3900U) << entry.path();
  }
}

}  // namespace weft::testing::chat_format_test
