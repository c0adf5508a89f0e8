#include "coordinator/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/expression_parser.h"

namespace weft::jinja {
namespace {

class StatementParser {
 public:
  StatementParser(std::string_view source, int max_depth) : in_(Lex(source), max_depth) {}

  Block Run() {
    return AtLine(in_.line(), [&] { return ParseUntil({}); });
  }

 private:
  using Node = decltype(Statement::node);

  // Stops at the name of one of `closers`, or at the end of the template if there are none.
  Block ParseUntil(std::initializer_list<std::string_view> closers) {
    const DepthGuard guard = in_.Nest();
    Block block;
    while (in_.Peek().kind != Lexeme::kEnd) {
      const Lexeme& first = in_.Take();
      if (first.kind == Lexeme::kText) {
        block.push_back({first.line, Output{in_.Make(Expression::kString, first.text)}});
      } else if (first.kind == Lexeme::kOutputBegin) {
        block.push_back({first.line, Output{in_.ParseTuple()}});
        in_.Expect(Lexeme::kOutputEnd);
      } else if (std::ranges::any_of(closers, [&](auto name) { return in_.At(name); })) {
        return block;
      } else {
        block.push_back({first.line, ParseTag()});
        in_.Expect(Lexeme::kBlockEnd);
      }
    }
    if (closers.size() > 0) in_.FailExpecting(fmt::format("'{}'", *closers.begin()));
    return block;
  }

  // Closes the tag in hand, and reads on to the name of the next of `closers`.
  Block ParseBody(std::initializer_list<std::string_view> closers) {
    in_.Accept(":");
    in_.Expect(Lexeme::kBlockEnd);
    return ParseUntil(closers);
  }

  Block ParseBodyThrough(std::string_view closer) {
    Block body = ParseBody({closer});
    in_.Take();
    return body;
  }

  Node ParseTag() {
    const std::string& name = in_.Expect(Lexeme::kName);
    if (name == "if") return ParseIf();
    if (name == "for") return ParseFor();
    if (name == "set") return ParseSet();
    if (name == "macro") return ParseMacro();
    if (name == "with") return ParseWith();
    if (name == "generation") return Scoped{.body = ParseBodyThrough("endgeneration")};
    if (name == "filter") {
      return ParseCapture({}, in_.ParseFilter(in_.Make(Expression::kCaptured)), "endfilter");
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) Fail("'{}' is outside a loop", name);
      return name == "break" ? Flow::kBreak : Flow::kContinue;
    }
    if (name.starts_with("end") || name == "else" || name == "elif") Fail("unexpected '{}'", name);
    Refuse("the tag '{}'", name);
  }

  If ParseIf() {
    If node;
    do {
      Expression condition = in_.ParseTuple(/*allow_conditional=*/false);
      node.branches.push_back({std::move(condition), ParseBody({"endif", "elif", "else"})});
    } while (in_.Accept("elif"));
    if (in_.Accept("else")) node.branches.push_back({std::nullopt, ParseBody({"endif"})});
    in_.Take();
    return node;
  }

  For ParseFor() {
    For node{.target = in_.ParseTarget()};
    in_.Expect("in");
    node.items = in_.ParseTuple(/*allow_conditional=*/false);
    if (in_.Accept("if")) node.condition = in_.Parse();
    if (in_.Accept("recursive")) Refuse("a recursive loop");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.body = ParseBody({"endfor", "else"});
    in_loop_ = was_in_loop;
    if (in_.Accept("else")) node.otherwise = ParseBody({"endfor"});
    in_.Take();
    return node;
  }

  Node ParseSet() {
    Expression target = in_.ParseTarget();
    if (in_.Accept("=")) return Assignment{std::move(target), in_.ParseTuple()};
    return ParseCapture(std::move(target), in_.Make(Expression::kCaptured), "endset");
  }

  Capture ParseCapture(std::optional<Expression> target, Expression filters,
                       std::string_view closer) {
    while (in_.Accept("|")) filters = in_.ParseFilter(std::move(filters));
    return {std::move(target), std::move(filters), ParseBodyThrough(closer)};
  }

  Scoped ParseWith() {
    Scoped node;
    while (in_.Peek().kind != Lexeme::kBlockEnd) {
      if (!node.assignments.empty()) in_.Expect(",");
      Expression target = in_.ParseTarget();
      in_.Expect("=");
      node.assignments.push_back({std::move(target), in_.Parse()});
    }
    node.body = ParseBodyThrough("endwith");
    return node;
  }

  Macro ParseMacro() {
    Macro node{.name = in_.Expect(Lexeme::kName)};
    in_.Expect("(");
    while (!in_.Accept(")")) {
      if (!node.arguments.empty()) in_.Expect(",");
      node.arguments.push_back({in_.Expect(Lexeme::kName)});
      if (in_.Accept("=")) node.arguments.back().fallback = in_.Parse();
    }
    const bool was_in_loop = std::exchange(in_loop_, false);
    node.body = ParseBodyThrough("endmacro");
    in_loop_ = was_in_loop;
    return node;
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Block Parse(std::string_view source, int max_depth) {
  return StatementParser(source, max_depth).Run();
}

}  // namespace weft::jinja
