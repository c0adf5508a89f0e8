#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/lexer.h"
#include "coordinator/text/jinja/syntax.h"

namespace weft::jinja {

// A position in the lexemes, and the grammar of expressions from there.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Lexeme> lexemes, int max_depth)
      : lexemes_(std::move(lexemes)), max_depth_(max_depth) {}

  const int& line() const { return line_; }
  const Lexeme& Peek(size_t ahead = 0) const;
  const Lexeme& Take();

  // A word is a name or a symbol.
  bool At(std::string_view word, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  const std::string& Expect(Lexeme::Kind kind);
  [[noreturn]] void FailExpecting(std::string_view what) const;

  Expression Parse(bool allow_conditional = true);
  Expression ParseTuple(bool allow_conditional = true);  // One expression, or "a, b".
  Expression ParseTarget();
  Expression ParseFilter(Expression subject);  // After its "|".

  Expression Make(Expression::Kind kind, std::string_view text = "") const;

  // Counts one level against the limit, for as long as the result lives.
  DepthGuard Nest() { return {depth_, max_depth_, "blocks and expressions"}; }

 private:
  void Attach(Expression& parent, Expression operand) const;
  Expression Wrap(Expression::Kind kind, std::string_view text, Expression operand) const;
  bool AtEndOfTuple() const;

  // From the loosest binding to the tightest.
  Expression ParseOr();
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseArithmetic(size_t level);
  Expression ParseFiltered();
  Expression ParseSigned();
  Expression ParsePostfix(Expression subject);
  Expression ParsePrimary();

  Expression ParseNumber();
  Expression ParseCollection(Expression::Kind kind, std::string_view closer);
  Expression ParseSubscript(Expression subject);
  Expression ParseTest(Expression subject);
  void ParseArguments(Expression& call);  // After its "(".

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  int line_ = 1;  // Of the lexeme last taken.
  int depth_ = 0;
  int max_depth_;
};

}  // namespace weft::jinja
