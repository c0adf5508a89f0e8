// The rule for tagged calls. It has only what the reader turns back into arguments that the schema
// accepts: bare text where a parameter may be a string, and JSON elsewhere.
#include <optional>
#include <string>
#include <vector>

#include "coordinator/chat/tagged_call.h"
#include "coordinator/grammar/string_formats.h"
#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

using grammar::Grammar;
using grammar::JsonGrammar;
using grammar::Rule;

class TaggedArguments {
 public:
  TaggedArguments(const CallTags& tags, Grammar& grammar)
      : tags_(tags),
        g_(grammar),
        gap_(g_.Optional(g_.Literal("\n"))),
        padding_(g_.Literal(tags.pads_values ? "\n" : "")),
        any_value_(g_.Through({&tags.value_end, 1}, g_.Empty(), /*may_end=*/false)) {}

  Rule Any() {
    const Rule key = g_.Repeat(g_.OneOf(~grammar::BytesOf("<>\n")), 1, grammar::kUnbounded);
    return g_.Repeat(Argument(key, any_value_), 0, grammar::kUnbounded);
  }

  std::optional<Rule> Of(const AllowedTool& tool) {
    if (!tool.arguments.members) return std::nullopt;
    const ClientJson document = ParseClientJson(tool.schema).value_or(ClientJson());
    std::vector<Rule> arguments;
    for (const JsonGrammar::Member& member : *tool.arguments.members) {
      const auto types = tool.syntax.types.find(member.name);
      std::optional<Rule> value = Closed(member.value);
      if (types != tool.syntax.types.end() && types->second.contains("string")) {
        schemas_left_ = kMostSchemas;
        value = Bare(document["properties"][member.name], document);
      }
      if (!value || member.name.find_first_of("<>") != std::string::npos) return std::nullopt;
      const Rule argument = Argument(g_.Literal(member.name), *value);
      arguments.push_back(member.required ? argument : g_.Optional(argument));
    }
    return g_.Sequence(std::move(arguments));
  }

 private:
  // A value's rule includes the tag that ends it.
  Rule Argument(Rule key, Rule value) {
    const Rule value_start =
        tags_.value_start.empty() ? g_.Empty() : g_.Sequence({gap_, g_.Literal(tags_.value_start)});
    return g_.Sequence({gap_, g_.Literal(tags_.key_start), key, g_.Literal(tags_.key_end),
                        value_start, padding_, value});
  }

  Rule Closed(Rule text) { return g_.Sequence({text, padding_, g_.Literal(tags_.value_end)}); }

  // For a schema that has been compiled, and so is well formed. It must be all strings and null.
  std::optional<Rule> Bare(const ClientJson& schema, const ClientJson& document) {
    if (--schemas_left_ < 0 || !schema.is_object()) return std::nullopt;
    if (schema.contains("$ref")) return Bare(*FollowReference(document, schema["$ref"]), document);
    for (const char* key : {"anyOf", "allOf"}) {
      if (!schema.contains(key)) continue;
      return Each(schema[key], [&](const ClientJson& option) { return Bare(option, document); });
    }
    const auto constant = [&](const ClientJson& value) { return Constant(value, schema); };
    if (schema.contains("const")) return constant(schema["const"]);
    if (schema.contains("enum")) return Each(schema["enum"], constant);
    if (!schema.contains("type")) return std::nullopt;
    return Each(schema["type"], [&](const ClientJson& type) { return OfType(type, schema); });
  }

  // Iterating over a single value visits it.
  template <typename Function>
  std::optional<Rule> Each(const ClientJson& list, const Function& rule_of) {
    std::vector<Rule> options;
    for (const ClientJson& item : list) {
      const std::optional<Rule> option = rule_of(item);
      if (!option) return std::nullopt;
      options.push_back(*option);
    }
    return g_.Choice(std::move(options));
  }

  std::optional<Rule> Constant(const ClientJson& value, const ClientJson& schema) {
    bool has_type = !schema.contains("type");
    for (const ClientJson& type : schema.value("type", ClientJson())) {
      has_type |= type == value.type_name();
    }
    if (!has_type) return std::nullopt;
    if (value.is_null()) return Closed(g_.Literal("null"));
    if (!value.is_string()) return std::nullopt;
    const auto& text = value.get_ref<const std::string&>();
    const bool is_misread =
        text == "null" || text == "None" || text.find(tags_.value_end) != std::string::npos;
    if (is_misread) return std::nullopt;
    return Closed(g_.Literal(text));
  }

  std::optional<Rule> OfType(const ClientJson& type, const ClientJson& schema) {
    if (type == "null") return Closed(g_.Literal("null"));
    // A rule cannot both count characters and keep the closing tag out of them.
    if (type != "string" || schema.contains("minLength") || schema.contains("maxLength")) {
      return std::nullopt;
    }
    if (!schema.contains("format")) return any_value_;
    return Closed(*grammar::StringFormat(g_, schema["format"].get<std::string>()));
  }

  const CallTags& tags_;
  Grammar& g_;
  const Rule gap_;
  const Rule padding_;
  const Rule any_value_;
  int schemas_left_ = 0;
};

}  // namespace

Rule TaggedCallRule(const CallTags& tags, const AllowedTool& tool, JsonGrammar& json) {
  Grammar& g = json.grammar();
  TaggedArguments tagged(tags, g);
  const std::optional<Rule> arguments = tool.syntax.is_enforced ? tagged.Of(tool) : tagged.Any();
  const Rule gap = g.Optional(g.Literal("\n"));
  return g.Sequence({g.Literal(tags.name_start), g.Literal(tool.name), g.Literal(tags.name_end),
                     arguments.value_or(g.Sequence({gap, tool.arguments.rule})), gap,
                     g.Literal(tags.call_end)});
}

}  // namespace weft
