#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::jinja {

struct Lexeme {
  enum Kind {
    kText,  // Between tags, with white space already trimmed.
    kOutputBegin,
    kOutputEnd,
    kBlockBegin,
    kBlockEnd,
    kName,
    kSymbol,
    kString,  // With escapes resolved.
    kInteger,
    kFloat,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Splits valid UTF-8 as Jinja does with trim_blocks and lstrip_blocks. The last lexeme is kEnd.
std::vector<Lexeme> Lex(std::string_view source);

}  // namespace weft::jinja
