// Errors and limits. What templates render is tested against jinja2, in tests/conformance/.
#include "coordinator/text/jinja/template.h"

#include <random>

#include "tests/coordinator/text/vocabularies.h"

namespace weft::testing::template_test {

// The defaults for depth, which guard the stack, and small limits otherwise.
constexpr jinja::Limits kLimits{.steps = 200'000, .memory_bytes = 1 << 20, .text_bytes = 100'000};

absl::StatusOr<MarkedText> Render(std::string_view source) {
  WEFT_ASSIGN_OR_RETURN(const auto parsed, jinja::Template::Parse(source, kLimits));
  return parsed.Render([](jinja::Budget&) { return jinja::Dict(); });
}

// Sets ns.x to `first`, then `count` times to `next`.
std::string Iterated(std::string_view first, std::string_view next, int count) {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}{{% for i in range({}) %}}"
      "{{% set ns.x = {} %}}{{% endfor %}}",
      first, count, next);
}

TEST(Template, RefusesWhatItLacksByNameAndLine) {
  for (const auto& [source, name] : {
           std::pair{"{% include 'a' %}", "the tag 'include'"},
           {"{% if false %}{{ 1|frobnicate }}{% endif %}", "the filter 'frobnicate'"},
           {"{{ [1]|map('frobnicate')|list }}", "the filter 'frobnicate'"},
           {"{{ 1 is prime }}", "the test 'prime'"},
           {"{{ [1]|select('prime')|list }}", "the test 'prime'"},
           {"{{ 'a'.zfill(3) }}", "the method 'zfill' of type str"},
           {"{{ lipsum() }}", "the function 'lipsum'"},
           {"{% for a in [] recursive %}{% endfor %}", "a recursive loop"},
           {"{{ range(*[1]) }}", "unpacking arguments with '*'"},
           {"{{ '%5d' % 1 }}", "the format field '%5'"},
           {"{{ '{:>3}'.format(1) }}", "the format field '{:>3}'"},
           {"{{ [1]|select }}", "printing a generator"},
           {"{{ 2 ** 64 }}", "an integer beyond 64 bits"},
           {"{{ (-9223372036854775807 - 1) // -1 }}", "an integer beyond 64 bits"},
           {"{% set a = namespace() %}{% set a.b = [a] %}", "a namespace inside a namespace"},
       }) {
    EXPECT_EQ(Render(std::string("{# 1\n2 #}\n") + source).status(),
              Unimplemented("line 3: {} is not supported", name));
  }
}

TEST(Template, NamesAMistakeAndItsLine) {
  EXPECT_ERROR(Render("\n{{ 1 +\n}}"), "line 3: expected an expression, but found '}}'");
  EXPECT_ERROR(Render("{% if 1 %}\n\n\n"), "line 3: expected 'endif', but found the end");
  EXPECT_ERROR(Render("\n{{ 'a\n\n }}"), "line 2: a string is not closed");
  EXPECT_ERROR(Render("{% macro f() %}\n{{ a.b }}{% endmacro %}\n{{ f() }}"),
               "line 2: 'a' is undefined");
  EXPECT_ERROR(Render("{{ 'a' + none }}"), "cannot apply '+' to str and none");
  EXPECT_ERROR(Render("{{ 1|tojson(width=2) }}"), "'tojson' takes no argument 'width'");
  EXPECT_ERROR(Render("a\xFF"), "offset 1");
}

TEST(Template, LimitsTheDepthOfSource) {
  constexpr int kCount = 50'000;
  for (const char* opener :
       {"(", "[", "{1:", "-", "not ", "f(", "a[", "1 if 1 else ", "a is eq["}) {
    EXPECT_ERROR(Render("{{ " + Repeat(opener, kCount) + "1" + Repeat("}", kCount) + "}}"),
                 "nest deeper than the limit of 200")
        << opener;
  }
  for (const char* link : {"+a", ".b", "|trim", "()", " or a", " if a", "[0]"}) {
    EXPECT_ERROR(Render("{{ a" + Repeat(link, kCount) + " }}"), "nest deeper") << link;
  }
  EXPECT_ERROR(Render(Repeat("{% if 1 %}", kCount)), "nest deeper");
  EXPECT_ERROR(Render("{% set " + Repeat("(", kCount) + " %}"), "nest deeper");
  EXPECT_ERROR(Render(Repeat(" ", 2 << 20)), "the source has 2097152 bytes");
}

TEST(Template, LimitsTheDepthOfCallsAndValues) {
  EXPECT_ERROR(Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "macro calls");
  EXPECT_ERROR(Render("{% macro f(a=f()) %}{% endmacro %}{{ f() }}"), "macro calls");
  for (const char* wrapped : {"[ns.x]", "{1: ns.x}", "[ns.x].index"}) {
    EXPECT_ERROR(Render(Iterated("1", wrapped, 1000)), "values nest deeper") << wrapped;
  }
}

TEST(Template, LimitsSteps) {
  EXPECT_ERROR(Render("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}"
                      "{% endfor %}"),
               "200000 steps");
  // Sharing makes this value small, though it has 2^60 leaves.
  EXPECT_ERROR(Render(Iterated("1", "[ns.x, ns.x]", 60) + "{{ ns.x == ns.x }}"), "steps");
  for (const char* scan : {"'b' in s", "s|length", "s[-1]", "s.find('b')", "s == s", "{}[s]"}) {
    EXPECT_ERROR(Render("{% set s = 'a' * 50000 %}" + Iterated("1", scan, 1000)), "steps") << scan;
  }
  EXPECT_ERROR(Render("{{ '' * 2 ** 62 }}"), "steps");
}

TEST(Template, LimitsMemoryHeldAtOneTime) {
  EXPECT_ERROR(Render(Iterated("[1]", "ns.x + ns.x", 60)), "bytes of memory");
  EXPECT_ERROR(Render("{{ [1] * 2 ** 62 }}"), "bytes of memory");
  EXPECT_ERROR(Render("{% set s = 'a' * 9000 %}" + Iterated("[]", "ns.x + [s ~ i]", 100)),
               "bytes of memory");
  EXPECT_OK(Render("{% set s = 'a' * 9000 %}" + Iterated("[]", "[s ~ i]", 100)));
}

TEST(Template, LimitsOutputAndStrings) {
  constexpr std::string_view kMessage = "longer than the limit of 100000 bytes";
  EXPECT_ERROR(Render("{% for i in range(2000) %}" + Repeat("a", 100) + "{% endfor %}"), kMessage);
  EXPECT_ERROR(Render(Iterated("'a'", "ns.x ~ ns.x", 60)), kMessage);
  for (const char* growth : {"s * 999", "s.replace('a', s)", "s|join(s)", "[s] * 999",
                             "range(999)|list|tojson(indent=s)"}) {
    EXPECT_ERROR(Render(fmt::format("{{% set s = 'a' * 999 %}}{{{{ {} }}}}", growth)), kMessage);
  }
}

TEST(Template, AnyDamageGivesTextOrAnErrorWithALine) {
  const std::string source =
      "{%- macro f(a, b='é\\n') %}{{ a[1:-1:2]|tojson(indent=1) ~ b.split('é')[0] }}{% endmacro %}"
      "{# c #}{% set n = namespace(x=1.5e1) %}{% for k, v in {'a': [1, 2, 3]}|items if k %}"
      "{% set n.x = n.x // 2 ** 2 %}{{ f(v) if v is not none else '%s' % k }}{% endfor -%}"
      "{% raw %}{{{% endraw %}{{ '{0}é'.format(n.x).rsplit('.', 1)|map('int')|sum % 7 }}";
  ASSERT_OK(Render(source));
  std::mt19937 random(5);
  for (int round = 0; round < 5000; ++round) {
    std::string damaged = source;
    damaged.replace(random() % source.size(), random() % 4,
                    source.substr(random() % source.size(), random() % 4));
    const auto text = Render(ValidUtf8(damaged));
    ASSERT_TRUE(text.ok() ? CheckUtf8(text->view()).ok()
                          : Message(text.status()).starts_with("line"))
        << damaged;
  }
}

}  // namespace weft::testing::template_test
