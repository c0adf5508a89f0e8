// Tokenizers for the tests of this folder.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/tokenizer.h"
#include "coordinator/text/utf8.h"
#include "coordinator/text/vocabulary.h"
#include "tests/support/status.h"

namespace weft::testing {

// A SentencePiece vocabulary in which token b, below 256, is byte b, and these follow.
enum : Token {
  kStart = 256,
  kEnd,
  kTurnStart,
  kTurnEnd,
  kUser,
  kThink,
  kSpace,
  kFirstWord,
};

inline gguf::Metadata SmallSentencePiece(const std::vector<std::string>& words = {}) {
  std::vector<std::string> spellings;
  std::vector<int32_t> types;
  std::vector<float> scores;
  const auto add = [&](std::string_view spelling, TokenKind kind) {
    scores.push_back(-static_cast<float>(spellings.size()));
    spellings.emplace_back(spelling);
    types.push_back(static_cast<int32_t>(kind));
  };
  for (int byte = 0; byte < 256; ++byte) add(fmt::format("<0x{:02X}>", byte), TokenKind::kByte);
  for (const char* spelling : {"<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>"}) {
    add(spelling, TokenKind::kControl);
  }
  add("<think>", TokenKind::kUserDefined);
  add("▁", TokenKind::kNormal);
  for (const std::string& word : words) add(word, TokenKind::kNormal);

  gguf::Metadata metadata;
  metadata.SetString("tokenizer.ggml.model", "llama");
  metadata.SetStrings("tokenizer.ggml.tokens", spellings);
  metadata.SetInt32s("tokenizer.ggml.token_type", types);
  metadata.SetFloats("tokenizer.ggml.scores", scores);
  metadata.SetUint32("tokenizer.ggml.bos_token_id", kStart);
  metadata.SetUint32("tokenizer.ggml.eos_token_id", kEnd);
  return metadata;
}

// A byte-level vocabulary of every byte, and of runs of "a", "1" and spaces.
inline gguf::Metadata SmallBpe(std::string_view pre_tokenizer) {
  std::vector<std::string> spellings = {"aa", "aaaa", "11", "ĠĠ"};
  for (char32_t letter = 0x21; letter <= 0x143; ++letter) spellings.push_back(ToUtf8(letter));
  gguf::Metadata metadata;
  metadata.SetString("tokenizer.ggml.model", "gpt2");
  metadata.SetString("tokenizer.ggml.pre", pre_tokenizer);
  metadata.SetStrings("tokenizer.ggml.tokens", spellings);
  metadata.SetStrings("tokenizer.ggml.merges",
                      std::vector<std::string>{"a a", "aa aa", "1 1", "Ġ Ġ"});
  return metadata;
}

inline std::string Decode(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.Piece(token);
  return text;
}

inline std::string Repeat(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

}  // namespace weft::testing
