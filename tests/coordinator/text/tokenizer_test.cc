#include "coordinator/text/tokenizer.h"

#include <iterator>
#include <sstream>

#include "absl/strings/str_split.h"
#include "model/gguf/model_file.h"
#include "tests/coordinator/text/vocabularies.h"
#include "tests/support/files.h"

namespace weft::testing::tokenizer_test {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

class StoredCases : public ::testing::TestWithParam<const char*> {};

TEST_P(StoredCases, EncodeAsUpstreamAndDecodeToTheText) {
  const auto path = ConformancePath(fmt::format("conformance/tokenizers/{}.gguf", GetParam()));
  if (!path) GTEST_SKIP() << "WEFT_CONFORMANCE_DIR is not set";
  const auto tokenizer = Must(Tokenizer::Load(Must(gguf::ModelFile::Open(*path))->metadata()));

  std::vector<std::string> texts =
      absl::StrSplit(ReadFile(*path + ".inp"), "\n__ggml_vocab_test__\n");
  texts.pop_back();
  ASSERT_GT(texts.size(), 40U);
  std::istringstream lines(ReadFile(*path + ".out"));
  for (const std::string& text : texts) {
    std::string line;
    ASSERT_TRUE(std::getline(lines, line));
    std::istringstream ids(line);
    const std::vector<Token> expected(std::istream_iterator<Token>(ids), {});
    EXPECT_EQ(Must(tokenizer->Encode(text, {.add_bos = false})), expected) << text;
    const bool gains_space = tokenizer->adds_leading_space() && !text.empty();
    EXPECT_EQ(Decode(*tokenizer, expected), gains_space ? " " + text : text);
  }
}

INSTANTIATE_TEST_SUITE_P(Tokenizer, StoredCases,
                         ::testing::Values("deepseek-coder", "deepseek-llm", "gpt-2", "llama-spm",
                                           "phi-3"));

// Quadratic work on these would take many minutes, and recursion would overflow the stack.
TEST(Tokenizer, EncodesLongRuns) {
  constexpr int kBytes = 1 << 19;
  const std::string texts[] = {Repeat("a", kBytes), Repeat("A", kBytes), Repeat(" ", kBytes) + "1",
                               Repeat("1", kBytes), Repeat("\n ", kBytes / 2)};
  for (const char* name :
       {"llama-bpe", "qwen2", "smollm", "tekken", "deepseek-llm", "deepseek-v3", "kimi-k2"}) {
    const auto tokenizer = Must(Tokenizer::Load(SmallBpe(name)));
    for (const std::string& text : texts) {
      EXPECT_TRUE(Decode(*tokenizer, Must(tokenizer->Encode(text))) == text) << name;
    }
  }
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece({"a", "aa", "aaaa"})));
  EXPECT_EQ(Must(tokenizer->Encode(texts[0], {.add_bos = false})).size(), 1U + kBytes / 4);
}

TEST(Tokenizer, NormalizesALongRunOfCombiningMarks) {
  constexpr int kPairs = 200'000;
  EXPECT_TRUE(NormalizeNfc("1" + Repeat("\u0301\u0323", kPairs)) ==
              "1" + Repeat("\u0323", kPairs) + Repeat("\u0301", kPairs));
}

TEST(Tokenizer, AddsOneStartTokenIfTheModelAsks) {
  gguf::Metadata metadata = SmallSentencePiece();
  const auto asks = Must(Tokenizer::Load(metadata));
  EXPECT_EQ(asks->bos(), kStart);
  EXPECT_THAT(Must(asks->Encode("")), ElementsAre(kStart));
  EXPECT_THAT(Must(asks->Encode("<s>a", {.parse_special = true})),
              ElementsAre(kStart, kSpace, 'a'));
  EXPECT_THAT(Must(asks->Encode("a", {.add_bos = false})), ElementsAre(kSpace, 'a'));

  metadata.SetBool("tokenizer.ggml.add_bos_token", false);
  const auto declines = Must(Tokenizer::Load(metadata));
  EXPECT_EQ(declines->bos(), std::nullopt);
  EXPECT_THAT(Must(declines->Encode("a")), ElementsAre(kSpace, 'a'));
}

TEST(Tokenizer, ParsesControlTokensOnlyOnRequest) {
  // With these words, merging could arrive at the spelling of the start token.
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece({"<", "s", ">", "<s"})));
  EXPECT_THAT(Must(tokenizer->Encode("<s>", {.add_bos = false})), Not(Contains(kStart)));
  EXPECT_THAT(Must(tokenizer->Encode("<|im_end|><think>", {.parse_special = true})),
              ElementsAre(kStart, kTurnEnd, kThink));
  EXPECT_THAT(Must(tokenizer->Encode("<think>")), ElementsAre(kStart, kThink));
}

TEST(Tokenizer, EndOfTurnAndEndOfTextBothEndAReplyUnprinted) {
  // Typed as converters sometimes type it.
  gguf::Metadata metadata = SmallSentencePiece();
  const std::vector<int64_t> stored = Must(metadata.Integers("tokenizer.ggml.token_type"));
  std::vector<int32_t> types(stored.begin(), stored.end());
  types[kTurnEnd] = static_cast<int32_t>(TokenKind::kUserDefined);
  metadata.SetInt32s("tokenizer.ggml.token_type", types);

  const auto tokenizer = Must(Tokenizer::Load(metadata));
  for (Token token = -1; token <= tokenizer->size(); ++token) {
    EXPECT_EQ(tokenizer->EndsGeneration(token), token == kEnd || token == kTurnEnd) << token;
  }
  EXPECT_EQ(Decode(*tokenizer, {kEnd, kTurnEnd, -1, tokenizer->size()}), "");
  EXPECT_EQ(tokenizer->Spelling(kTurnEnd), "<|im_end|>");
  EXPECT_THAT(Must(tokenizer->Encode("<|im_end|>")), Not(Contains(kTurnEnd)));

  metadata.SetUint32("tokenizer.ggml.eot_token_id", kUser);
  EXPECT_TRUE(Must(Tokenizer::Load(metadata))->EndsGeneration(kUser));
}

// The words are typed as ordinary tokens, as some converters type them.
std::vector<std::string> EndsAmong(const std::vector<std::string>& words) {
  const auto tokenizer = Must(Tokenizer::Load(SmallSentencePiece(words)));
  std::vector<std::string> ends;
  for (Token token = kUser; token < tokenizer->size(); ++token) {
    if (tokenizer->EndsGeneration(token)) ends.emplace_back(tokenizer->Spelling(token));
  }
  return ends;
}

TEST(Tokenizer, EachFamilyHasItsOwnEndsOfAReply) {
  EXPECT_THAT(EndsAmong({"<start_of_turn>", "<end_of_turn>", "<eos>"}),
              ElementsAre("<end_of_turn>", "<eos>"));
  EXPECT_THAT(EndsAmong({"<|assistant|>", "<|placeholder1|>", "<|end|>"}), ElementsAre("<|end|>"));
  EXPECT_THAT(EndsAmong({"[gMASK]", "<|assistant|>", "<|observation|>"}),
              ElementsAre("<|user|>", "<|observation|>"));
  EXPECT_THAT(EndsAmong({"<|channel|>", "<|end|>", "<|return|>", "<|call|>"}),
              ElementsAre("<|return|>", "<|call|>"));
  EXPECT_THAT(EndsAmong({"<|im_middle|>", "[BOS]", "[EOS]", "[EOT]"}),
              ElementsAre("[EOS]", "[EOT]"));
}

TEST(Tokenizer, MendsGemmasUserDefinedTokens) {
  gguf::Metadata metadata = SmallSentencePiece({"<start_of_turn>", "<end_of_turn>", "▁▁", "<b>"});
  const std::vector<int64_t> stored = Must(metadata.Integers("tokenizer.ggml.token_type"));
  std::vector<int32_t> types(stored.begin(), stored.end());
  std::fill(types.begin() + kFirstWord, types.end(), static_cast<int32_t>(TokenKind::kUserDefined));
  metadata.SetInt32s("tokenizer.ggml.token_type", types);
  metadata.SetBool("tokenizer.ggml.add_space_prefix", false);

  const auto tokenizer = Must(Tokenizer::Load(metadata));
  EXPECT_THAT(Must(tokenizer->Encode("a   <b>")),
              ElementsAre(kStart, 'a', kFirstWord + 2, kSpace, kFirstWord + 3));
  EXPECT_EQ(tokenizer->Piece(kFirstWord + 2), "  ");
  EXPECT_THAT(Must(tokenizer->Encode("<start_of_turn>")), Not(Contains(kFirstWord)));
}

TEST(Tokenizer, NamesTheOffsetOfInvalidUtf8) {
  const auto tokenizer = Must(Tokenizer::Load(SmallBpe("gpt-2")));
  EXPECT_ERROR(tokenizer->Encode("abc\xFF"), "0xFF at offset 3");
  EXPECT_ERROR(tokenizer->Encode("é\xF0\x9F"), "offset 2");
  EXPECT_ERROR(tokenizer->Encode("\xED\xA0\x80"), "offset 0");  // A surrogate.
}

TEST(Tokenizer, KnowsOtherNamesOfLlama3sPattern) {
  const std::vector<Token> expected = Must(Must(Tokenizer::Load(SmallBpe("dbrx")))->Encode("1111"));
  for (const char* name : {"smaug-bpe", "falcon3", "pixtral"}) {
    gguf::Metadata metadata = SmallBpe(name);
    metadata.SetUint32("tokenizer.ggml.bos_token_id", 1);
    EXPECT_EQ(Must(Must(Tokenizer::Load(metadata))->Encode("1111", {.add_bos = false})), expected);
  }
  EXPECT_ERROR(Tokenizer::Load(SmallBpe("other")), "these are: llama-bpe, llama3, ");
}

TEST(Tokenizer, IgnoresAPaddingIdThatIsNoToken) {
  gguf::Metadata metadata = SmallSentencePiece();
  metadata.SetUint32("tokenizer.ggml.padding_token_id", UINT32_MAX);
  EXPECT_EQ(Must(Vocabulary::Load(metadata, {})).roles().padding, std::nullopt);
}

TEST(Tokenizer, RefusesUnknownAndBrokenMetadataByName) {
  const auto load_with = [](gguf::Metadata metadata, const auto& change) {
    change(metadata);
    return Tokenizer::Load(metadata);
  };
  EXPECT_ERROR(Tokenizer::Load(SmallBpe("chameleon")), "pre-tokenizer \"chameleon\"");
  EXPECT_ERROR(Tokenizer::Load(SmallBpe("")), "pre-tokenizer \"\"");
  const gguf::Metadata bpe = SmallBpe("gpt-2");
  EXPECT_ERROR(load_with(bpe, [](auto& m) { m.Erase("tokenizer.ggml.pre"); }),
               "tokenizer.ggml.pre");
  EXPECT_ERROR(load_with(bpe, [](auto& m) { m.SetString("tokenizer.ggml.model", "bert"); }),
               "tokenizer model \"bert\"");
  EXPECT_ERROR(load_with(bpe, [](auto& m) { m.SetUint32("tokenizer.ggml.eos_token_id", 9999); }),
               "eos_token_id is 9999");
  EXPECT_ERROR(load_with(bpe, [](auto& m) { m.SetBool("tokenizer.ggml.add_bos_token", true); }),
               "bos_token_id is missing");
  EXPECT_ERROR(load_with(bpe, [](auto& m) { m.SetInt32s("tokenizer.ggml.token_type", {}); }),
               "token_type has 0 entries");
  EXPECT_ERROR(
      load_with(SmallSentencePiece(), [](auto& m) { m.SetFloats("tokenizer.ggml.scores", {}); }),
      "scores has 0 entries");
}

}  // namespace weft::testing::tokenizer_test
