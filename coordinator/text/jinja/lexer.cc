#include "coordinator/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/utf8.h"

namespace weft::jinja {
namespace {

// Each comes before any that it starts with.
constexpr std::string_view kSymbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*",
                                         "/",  "%",  "~",  "<",  ">",  "=",  "(", ")", "[",
                                         "]",  "{",  "}",  ".",  ",",  ":",  "|"};

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsNameCharacter(char c) {
  return IsDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Jinja reads every line ending as "\n", and drops the last.
std::string NormalizeLineEndings(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

// The length of "{% name %}" at the start of `text`, up to its closing sign or "%}"; else 0.
size_t MatchBareTag(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = text.substr(text.starts_with("{%-") || text.starts_with("{%+") ? 3 : 2);
  rest = Strip(rest, Side::kLeft);
  if (!rest.starts_with(name)) return 0;
  rest = Strip(rest.substr(name.size()), Side::kLeft);
  const bool closes = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closes ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(NormalizeLineEndings(source)) {}

  std::vector<Lexeme> Run() {
    AtLine(line_, [&] {
      while (!rest_.empty()) LexTextAndTag();
    });
    Emit(Lexeme::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  void Emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  char Peek(size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool Accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Take(text.size());
    return true;
  }

  void SkipSpace() { Take(rest_.size() - Strip(rest_, Side::kLeft).size()); }

  void LexTextAndTag() {
    size_t tag = rest_.find('{');
    while (tag != kNowhere && Peek(tag + 1) != '{' && Peek(tag + 1) != '%' &&
           Peek(tag + 1) != '#') {
      tag = rest_.find('{', tag + 1);
    }
    if (tag == kNowhere) return Emit(Lexeme::kText, Take(kNowhere));
    LexTextBeforeTag(tag);
    if (const size_t length = MatchBareTag(rest_, "raw")) return LexRaw(length);

    const char kind = Take(2)[1];
    if (!Accept("-")) Accept("+");
    if (kind == '#') return SkipComment();
    Emit(kind == '{' ? Lexeme::kOutputBegin : Lexeme::kBlockBegin, "");
    LexInsideTag(kind == '{' ? "}}" : "%}");
    Emit(kind == '{' ? Lexeme::kOutputEnd : Lexeme::kBlockEnd, "");
  }

  void LexTextBeforeTag(size_t length) {
    std::string_view text = rest_.substr(0, length);
    const char sign = Peek(length + 2);
    if (sign == '-') {
      text = Strip(text, Side::kRight);
    } else if (sign != '+' && Peek(length + 1) != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      const bool starts_line =
          last_line > 0 || text.data() == source_.data() || *(text.data() - 1) == '\n';
      if (starts_line && Strip(text.substr(last_line), Side::kLeft).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) Emit(Lexeme::kText, text);
    Take(length);
  }

  // Takes `closer` with the sign before it, and the white space that they trim.
  bool AcceptCloser(std::string_view closer, bool trims_newline) {
    const bool has_sign = Peek() == '-' || (Peek() == '+' && closer != "}}");
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closer)) return false;
    const char first = Take(closer.size() + (has_sign ? 1 : 0)).front();
    if (first == '-') SkipSpace();
    if (!has_sign && trims_newline) Accept("\n");
    return true;
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) Fail("a comment is not closed");
    Take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    AcceptCloser("#}", /*trims_newline=*/true);
  }

  void LexRaw(size_t tag_length) {
    Take(tag_length);
    AcceptCloser("%}", /*trims_newline=*/false);
    for (size_t end = rest_.find("{%"); end != kNowhere; end = rest_.find("{%", end + 1)) {
      if (const size_t length = MatchBareTag(rest_.substr(end), "endraw")) {
        LexTextBeforeTag(end);
        Take(length);
        AcceptCloser("%}", /*trims_newline=*/true);
        return;
      }
    }
    Fail("'raw' has no 'endraw'");
  }

  void LexInsideTag(std::string_view closer) {
    int open_braces = 0;  // Inside them, "}}" closes two dictionaries.
    while (true) {
      SkipSpace();
      if (rest_.empty()) Fail("a tag is not closed by '{}'", closer);
      if (open_braces <= 0 && AcceptCloser(closer, /*trims_newline=*/closer == "%}")) return;
      if (IsDigit(Peek())) {
        LexNumber();
      } else if (IsNameCharacter(Peek())) {
        Emit(Lexeme::kName, Take(std::ranges::find_if_not(rest_, IsNameCharacter) - rest_.begin()));
      } else if (Peek() == '"' || Peek() == '\'') {
        LexString();
      } else {
        open_braces += Peek() == '{' ? 1 : Peek() == '}' ? -1 : 0;
        LexSymbol();
      }
    }
  }

  void LexSymbol() {
    for (const std::string_view symbol : kSymbols) {
      if (Accept(symbol)) return Emit(Lexeme::kSymbol, symbol);
    }
    size_t length = 0;
    NextCodePoint(rest_, length);
    Fail("unexpected character '{}'", rest_.substr(0, length));
  }

  void LexNumber() {
    const auto skip_digits = [&](size_t end) {
      while (IsDigit(Peek(end)) || (Peek(end) == '_' && IsDigit(Peek(end + 1)))) ++end;
      return end;
    };
    const size_t whole = skip_digits(0);
    size_t end = whole;
    if (*(rest_.data() - 1) != '.') {  // Otherwise it is an index, as in rows.0.1.
      if (Peek(end) == '.' && IsDigit(Peek(end + 1))) end = skip_digits(end + 1);
      const size_t exponent = end + (Peek(end + 1) == '+' || Peek(end + 1) == '-' ? 2 : 1);
      if ((Peek(end) == 'e' || Peek(end) == 'E') && IsDigit(Peek(exponent))) {
        end = skip_digits(exponent);
      }
    }
    std::string digits(Take(end));
    std::erase(digits, '_');
    Emit(end == whole ? Lexeme::kInteger : Lexeme::kFloat, digits);
  }

  void LexString() {
    const std::string_view quote = Take(1);
    const int first_line = line_;
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty()) throw Error{.message = "a string is not closed", .line = first_line};
      text += Accept("\\") ? TakeEscape() : std::string(Take(1));
    }
    lexemes_.push_back({Lexeme::kString, std::move(text), first_line});
  }

  // Python's escapes, after the backslash.
  std::string TakeEscape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (kLetters.find(Peek()) != kNowhere) return {kMeanings[kLetters.find(Take(1))]};
    if (Accept("\n")) return "";
    if (Peek() == 'N') Refuse("the escape \\N");

    const size_t hex_digits = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex_digits > 0 ? hex_digits : 3);
    uint32_t point = 0;
    const size_t length =
        std::from_chars(digits.begin(), digits.end(), point, hex_digits > 0 ? 16 : 8).ptr -
        digits.begin();
    if (length < hex_digits || point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF)) {
      Fail("an escape in a string is not a character");
    }
    Take(length);
    return length > 0 ? ToUtf8(point) : "\\";
  }

  const std::string source_;
  std::string_view rest_ = source_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> Lex(std::string_view source) { return Lexer(source).Run(); }

}  // namespace weft::jinja
