#include "coordinator/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "coordinator/text/jinja/call.h"
#include "coordinator/text/jinja/error.h"

namespace weft::jinja {
namespace {

// From the loosest binding to the tightest. In Jinja all of them group to the left.
constexpr std::array<std::string_view, 4> kArithmeticLevels[] = {
    {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
constexpr std::string_view kComparisons[] = {"==", "!=", "<", "<=", ">", ">=", "in"};

std::string_view Describe(Lexeme::Kind kind) {
  constexpr std::string_view kNames[] = {"text",
                                         "'{{'",
                                         "'}}'",
                                         "'{%'",
                                         "'%}'",
                                         "a name",
                                         "a symbol",
                                         "a string",
                                         "a number",
                                         "a number",
                                         "the end of the template"};
  return kNames[kind];
}

}  // namespace

const Lexeme& ExpressionParser::Peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::Take() {
  const Lexeme& lexeme = Peek();
  ++next_;
  line_ = lexeme.line;
  return lexeme;
}

bool ExpressionParser::At(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = Peek(ahead);
  return (lexeme.kind == Lexeme::kName || lexeme.kind == Lexeme::kSymbol) && lexeme.text == word;
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At(word)) return false;
  Take();
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) FailExpecting(fmt::format("'{}'", word));
}

const std::string& ExpressionParser::Expect(Lexeme::Kind kind) {
  if (Peek().kind != kind) FailExpecting(Describe(kind));
  return Take().text;
}

void ExpressionParser::FailExpecting(std::string_view what) const {
  const Lexeme& found = Peek();
  const std::string name =
      At(found.text) ? fmt::format("'{}'", found.text) : std::string(Describe(found.kind));
  throw Error{.message = fmt::format("expected {}, but found {}", what, name), .line = found.line};
}

Expression ExpressionParser::Make(Expression::Kind kind, std::string_view text) const {
  return {.kind = kind, .line = line_, .text = std::string(text)};
}

// A chain such as a + b + c grows deep without the parser recursing, so height is checked too.
void ExpressionParser::Attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  CheckDepth(parent.height, max_depth_, "blocks and expressions");
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::Wrap(Expression::Kind kind, std::string_view text,
                                  Expression operand) const {
  Expression parent = Make(kind, text);
  Attach(parent, std::move(operand));
  return parent;
}

bool ExpressionParser::AtEndOfTuple() const {
  return Peek().kind == Lexeme::kOutputEnd || Peek().kind == Lexeme::kBlockEnd || At(")");
}

Expression ExpressionParser::Parse(bool allow_conditional) {
  const DepthGuard guard = Nest();
  Expression result = ParseOr();
  while (allow_conditional && Accept("if")) {
    result = Wrap(Expression::kConditional, "", std::move(result));
    Attach(result, ParseOr());
    if (Accept("else")) Attach(result, Parse());
  }
  return result;
}

Expression ExpressionParser::ParseTuple(bool allow_conditional) {
  Expression first = Parse(allow_conditional);
  if (!At(",")) return first;
  Expression tuple = Wrap(Expression::kTuple, "", std::move(first));
  while (Accept(",") && !AtEndOfTuple()) Attach(tuple, Parse(allow_conditional));
  return tuple;
}

Expression ExpressionParser::ParseTarget() {
  const DepthGuard guard = Nest();
  Expression tuple = Make(Expression::kTuple);
  do {
    Expression target;
    if (Accept("(")) {
      target = ParseTarget();
      Expect(")");
    } else {
      target = Make(Expression::kVariable, Expect(Lexeme::kName));
      if (Accept(".")) target = Wrap(Expression::kAttribute, Expect(Lexeme::kName), target);
    }
    if (tuple.operands.empty() && !At(",")) return target;
    Attach(tuple, std::move(target));
  } while (Accept(",") && !At(")") && !At("="));
  return tuple;
}

Expression ExpressionParser::ParseOr() {
  Expression result = ParseAnd();
  while (Accept("or")) {
    result = Wrap(Expression::kOr, "", std::move(result));
    Attach(result, ParseAnd());
  }
  return result;
}

Expression ExpressionParser::ParseAnd() {
  Expression result = ParseNot();
  while (Accept("and")) {
    result = Wrap(Expression::kAnd, "", std::move(result));
    Attach(result, ParseNot());
  }
  return result;
}

Expression ExpressionParser::ParseNot() {
  if (!Accept("not")) return ParseComparison();
  const DepthGuard guard = Nest();
  return Wrap(Expression::kNot, "", ParseNot());
}

Expression ExpressionParser::ParseComparison() {
  Expression chain = Wrap(Expression::kComparison, "", ParseArithmetic(0));
  while (true) {
    if (At("not") && At("in", 1)) {
      Take();
      Take();
      chain.labels.emplace_back("not in");
    } else if (std::ranges::any_of(kComparisons, [&](auto symbol) { return At(symbol); })) {
      chain.labels.push_back(Take().text);
    } else {
      return chain.labels.empty() ? std::move(chain.operands.front()) : std::move(chain);
    }
    Attach(chain, ParseArithmetic(0));
  }
}

Expression ExpressionParser::ParseArithmetic(size_t level) {
  if (level == std::size(kArithmeticLevels)) return ParseFiltered();
  Expression result = ParseArithmetic(level + 1);
  while (std::ranges::any_of(kArithmeticLevels[level], [&](auto symbol) { return At(symbol); })) {
    result = Wrap(Expression::kArithmetic, Take().text, std::move(result));
    Attach(result, ParseArithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::ParseFiltered() {
  Expression result = ParseSigned();
  while (At("|") || At("is")) {
    result = Take().text == "|" ? ParseFilter(std::move(result)) : ParseTest(std::move(result));
  }
  return result;
}

Expression ExpressionParser::ParseSigned() {
  if (!At("-") && !At("+")) return ParsePostfix(ParsePrimary());
  const DepthGuard guard = Nest();
  const std::string& sign = Take().text;
  return Wrap(Expression::kSign, sign, ParseSigned());
}

Expression ExpressionParser::ParsePostfix(Expression subject) {
  while (true) {
    if (Accept("(")) {
      subject = Wrap(Expression::kCall, "", std::move(subject));
      ParseArguments(subject);
    } else if (Accept("[")) {
      subject = ParseSubscript(std::move(subject));
    } else if (!Accept(".")) {
      return subject;
    } else if (Peek().kind == Lexeme::kInteger) {
      subject = Wrap(Expression::kItem, "", std::move(subject));
      Attach(subject, ParseNumber());
    } else {
      subject = Wrap(Expression::kAttribute, Expect(Lexeme::kName), std::move(subject));
    }
  }
}

Expression ExpressionParser::ParsePrimary() {
  if (Accept("[")) return ParseCollection(Expression::kList, "]");
  if (Accept("{")) return ParseCollection(Expression::kDict, "}");
  if (Accept("(")) {
    Expression inner = At(")") ? Make(Expression::kTuple) : ParseTuple();
    Expect(")");
    return inner;
  }
  if (Peek().kind == Lexeme::kInteger || Peek().kind == Lexeme::kFloat) return ParseNumber();
  if (Peek().kind == Lexeme::kString) {
    Expression string = Make(Expression::kString, Take().text);
    while (Peek().kind == Lexeme::kString) string.text += Take().text;
    return string;
  }
  if (Peek().kind != Lexeme::kName) FailExpecting("an expression");
  const std::string& name = Take().text;
  if (name == "true" || name == "True") return {.line = line_, .constant = Value::Bool(true)};
  if (name == "false" || name == "False") return {.line = line_, .constant = Value::Bool(false)};
  if (name == "none" || name == "None") return Make(Expression::kConstant);
  return Make(Expression::kVariable, name);
}

Expression ExpressionParser::ParseNumber() {
  const Lexeme& lexeme = Take();
  const auto read = [&](auto number) {
    const std::string_view digits = lexeme.text;
    if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) {
      Refuse("the number {}, which is beyond 64 bits,", digits);
    }
    return number;
  };
  const bool is_float = lexeme.kind == Lexeme::kFloat;
  return {.line = line_,
          .constant = is_float ? Value::Float(read(0.0)) : Value::Integer(read(int64_t{0}))};
}

Expression ExpressionParser::ParseCollection(Expression::Kind kind, std::string_view closer) {
  Expression collection = Make(kind);
  while (!Accept(closer)) {
    Attach(collection, Parse());
    if (kind == Expression::kDict) {
      Expect(":");
      Attach(collection, Parse());
    }
    if (!At(closer)) Expect(",");
  }
  return collection;
}

Expression ExpressionParser::ParseSubscript(Expression subject) {
  Expression result = Wrap(Expression::kItem, "", std::move(subject));
  if (At("]")) FailExpecting("an index");
  const auto parse_bound = [&] {
    return At(":") || At("]") ? Make(Expression::kConstant) : Parse();
  };
  Attach(result, parse_bound());
  if (Accept(":")) {
    result.kind = Expression::kSlice;
    Attach(result, parse_bound());
    Attach(result, Accept(":") ? parse_bound() : Make(Expression::kConstant));
  }
  Expect("]");
  return result;
}

Expression ExpressionParser::ParseFilter(Expression subject) {
  Expression filter = Wrap(Expression::kFilter, Expect(Lexeme::kName), std::move(subject));
  if (FindFilter(filter.text) == nullptr) Refuse("the filter '{}'", filter.text);
  if (Accept("(")) ParseArguments(filter);
  return filter;
}

Expression ExpressionParser::ParseTest(Expression subject) {
  const bool negated = Accept("not");
  Expression test = Wrap(Expression::kTest, Expect(Lexeme::kName), std::move(subject));
  if (FindTest(test.text) == nullptr) Refuse("the test '{}'", test.text);
  // One argument may go without parentheses: `x is divisibleby 3`.
  const bool at_name = Peek().kind == Lexeme::kName && !At("else") && !At("or") && !At("and");
  const bool at_literal = Peek().kind == Lexeme::kString || Peek().kind == Lexeme::kInteger ||
                          Peek().kind == Lexeme::kFloat || At("[") || At("{");
  if (Accept("(")) {
    ParseArguments(test);
  } else if (at_name || at_literal) {
    Attach(test, ParsePostfix(ParsePrimary()));
  }
  return negated ? Wrap(Expression::kNot, "", std::move(test)) : std::move(test);
}

void ExpressionParser::ParseArguments(Expression& call) {
  while (!Accept(")")) {
    if (At("*") || At("**")) Refuse("unpacking arguments with '{}'", Take().text);
    if (Peek().kind == Lexeme::kName && At("=", 1)) {
      call.labels.push_back(Take().text);
      Take();
    } else if (!call.labels.empty()) {
      FailExpecting("a named argument");
    }
    Attach(call, Parse());
    if (!At(")")) Expect(",");
  }
}

}  // namespace weft::jinja
