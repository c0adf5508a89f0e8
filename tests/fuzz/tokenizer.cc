#include "base/status.h"
#include "coordinator/text/output_text.h"
#include "tests/coordinator/text/vocabularies.h"
#include "tests/fuzz/targets.h"

namespace weft::fuzz {

// The first byte picks a tokenizer. The rest must come back as it went in.
void Tokenize(std::string_view input) {
  static const std::unique_ptr<Tokenizer> kTokenizers[] = {
      Tokenizer::Load(testing::SmallSentencePiece({"a", "b", "ab", "▁a"})).value(),
      Tokenizer::Load(testing::SmallBpe("qwen2")).value(),
      Tokenizer::Load(testing::SmallBpe("llama-bpe")).value(),
      Tokenizer::Load(testing::SmallBpe("tekken")).value(),
      Tokenizer::Load(testing::SmallBpe("smollm")).value(),
      Tokenizer::Load(testing::SmallBpe("deepseek-llm")).value()};
  if (input.empty()) return;
  const size_t index = static_cast<uint8_t>(input[0]) % std::size(kTokenizers);
  const Tokenizer& tokenizer = *kTokenizers[index];
  const std::string_view text = input.substr(1);
  const auto tokens = tokenizer.Encode(text, {.add_bos = false, .parse_special = true});
  WEFT_CHECK(tokens.ok() == CheckUtf8(text).ok());
  if (!tokens.ok()) return;

  OutputText output(tokenizer, {}, /*starts_text=*/true);
  std::string decoded;
  for (const Token token : *tokens) decoded += output.Push(token);
  decoded += output.Finish();
  WEFT_CHECK(CheckUtf8(decoded).ok());
  // SentencePiece adds spaces, and Qwen normalizes.
  if (index > 0) WEFT_CHECK(decoded == (index == 1 ? NormalizeNfc(text) : text));
}

}  // namespace weft::fuzz
