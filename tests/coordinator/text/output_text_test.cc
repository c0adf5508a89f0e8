#include "coordinator/text/output_text.h"

#include <algorithm>
#include <random>

#include "tests/coordinator/text/vocabularies.h"

namespace weft::testing::output_text_test {

std::string PushBytes(OutputText& output, std::string_view bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += output.Push(byte);
  return text;
}

TEST(OutputText, SendsAnEmojiOfFourByteTokensWhole) {
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece()));
  OutputText output(*tokenizer, {}, false);
  EXPECT_EQ(PushBytes(output, "\xF0\x9F"), "");
  EXPECT_EQ(OutputText(output).Finish(), "\uFFFD");
  EXPECT_EQ(PushBytes(output, "\xA6"), "");
  EXPECT_EQ(PushBytes(output, "\x99"), "🦙");
  EXPECT_EQ(output.Finish(), "");
}

TEST(OutputText, HoldsBackOnlyWhatMayBecomeAStopString) {
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece()));
  OutputText output(*tokenizer, {"", "END"}, false);
  EXPECT_EQ(PushBytes(output, "a EN"), "a ");
  EXPECT_EQ(OutputText(output).Finish(), "EN");
  EXPECT_EQ(PushBytes(output, "E"), "EN");
  EXPECT_FALSE(output.stopped());
  EXPECT_EQ(PushBytes(output, "ND more"), "");
  EXPECT_TRUE(output.stopped());
  EXPECT_EQ(output.Finish(), "");
}

TEST(OutputText, DropsOneLeadingSpaceOfASentencePieceReply) {
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece({"▁Hi"})));
  OutputText reply(*tokenizer, {}, true);
  EXPECT_EQ(reply.Push(kTurnStart), "");
  EXPECT_EQ(reply.Push(kFirstWord), "Hi");
  EXPECT_EQ(reply.Push(kFirstWord), " Hi");
  EXPECT_EQ(OutputText(*tokenizer, {}, false).Push(kFirstWord), " Hi");

  const auto bpe = Must(Tokenizer::Load(SmallBpe("gpt-2")));
  EXPECT_EQ(OutputText(*bpe, {}, true).Push(Must(bpe->Encode(" ")).front()), " ");
}

// The example under "U+FFFD Substitution of Maximal Subparts" in the Unicode standard.
TEST(ValidUtf8, ReplacesAsTheStandardRecommends) {
  EXPECT_EQ(ValidUtf8("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64"),
            "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
}

// The text before the stop string that ends first, worked out from the whole text at once.
std::optional<std::string> BeforeStop(const std::string& text,
                                      const std::vector<std::string>& stops) {
  std::optional<std::pair<size_t, size_t>> first;  // Its end and its start.
  for (const std::string& stop : stops) {
    const size_t start = text.find(stop);
    const std::pair match(start + stop.size(), start);
    if (start != std::string::npos && (!first || match < *first)) first = match;
  }
  if (!first) return std::nullopt;
  return text.substr(0, first->second);
}

TEST(OutputText, GivesTheSameTextForAnyCutIntoTokens) {
  std::mt19937 random(7);
  const auto draw = [&](size_t count, size_t kinds) {
    constexpr std::string_view kParts[] = {"a",    "b",      "a",        "é",
                                           "🦙", "\uFFFD", "\xF0\x9F", "\x99"};
    std::string text;
    for (size_t i = 0; i < count; ++i) text += kParts[random() % kinds];
    return text;
  };
  int stopped = 0;
  constexpr int kRounds = 1000;
  for (int round = 0; round < kRounds; ++round) {
    const size_t kinds = round % 2 == 0 ? 3 : 8;
    const std::string bytes = draw(1 + random() % 30, kinds);
    std::vector<std::string> stops(random() % 4);
    for (std::string& stop : stops) stop = draw(1 + random() % 6, std::min<size_t>(kinds, 6));
    std::vector<std::string> pieces;
    for (size_t offset = 0; offset < bytes.size(); offset += pieces.back().size()) {
      pieces.push_back(bytes.substr(offset, 1 + random() % 6));
    }

    const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece(pieces)));
    OutputText output(*tokenizer, stops, false);
    std::string text;
    for (Token token = kFirstWord; token < tokenizer->size(); ++token) {
      text += output.Push(token);
      ASSERT_OK(CheckUtf8(text));
    }
    text += output.Finish();

    const std::optional<std::string> expected = BeforeStop(ValidUtf8(bytes), stops);
    ASSERT_EQ(text, expected.value_or(ValidUtf8(bytes))) << "round " << round;
    ASSERT_EQ(output.stopped(), expected.has_value()) << "round " << round;
    stopped += output.stopped() ? 1 : 0;
  }
  EXPECT_GT(stopped, kRounds / 10);
  EXPECT_LT(stopped, kRounds * 9 / 10);
}

}  // namespace weft::testing::output_text_test
