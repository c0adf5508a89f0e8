#include "coordinator/grammar/json_schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/status.h"
#include "coordinator/grammar/number_range.h"
#include "coordinator/grammar/string_formats.h"
#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft::grammar {
namespace {

using Json = ClientJson;

constexpr size_t kMostRules = 1 << 18;

// These say nothing about which values are valid.
constexpr std::string_view kAnnotations[] = {"$comment", "$defs",       "$id",        "$schema",
                                             "default",  "definitions", "deprecated", "description",
                                             "examples", "readOnly",    "title",      "writeOnly"};

// Each of these stands alone, since grammars cannot be intersected.
constexpr std::string_view kLoneKeywords[] = {"$ref", "anyOf", "allOf", "const", "enum"};

struct TypedKeyword {
  std::string_view name;
  std::string_view type;  // Of the values that it restricts.
};
constexpr TypedKeyword kTypedKeywords[] = {{"properties", "object"},
                                           {"required", "object"},
                                           {"additionalProperties", "object"},
                                           {"items", "array"},
                                           {"prefixItems", "array"},
                                           {"minItems", "array"},
                                           {"maxItems", "array"},
                                           {"minLength", "string"},
                                           {"maxLength", "string"},
                                           {"format", "string"},
                                           {"minimum", "number"},
                                           {"maximum", "number"},
                                           {"exclusiveMinimum", "number"},
                                           {"exclusiveMaximum", "number"}};

// A part of the document, and its place for messages.
struct Part {
  const Json* json;
  std::string path;

  bool Has(std::string_view key) const { return json->contains(key); }
  Part operator[](std::string_view key) const {
    return {&json->at(key), fmt::format("{}/{}", path, key)};
  }
  Part operator[](size_t index) const {
    return {&json->at(index), fmt::format("{}/{}", path, index)};
  }
  absl::Status Expect(bool holds, std::string_view what) const {
    return holds ? absl::OkStatus() : InvalidArgument("{} must be {}", path, what);
  }
};

bool IsWhole(const Json& value) {
  return value.is_number() && std::floor(value.get<double>()) == value.get<double>();
}

bool HasType(const Json& value, std::string_view type) {
  return type == "integer" ? IsWhole(value) : type == value.type_name();
}

absl::StatusOr<std::vector<std::string>> ReadNames(const Part& part) {
  const Json list = part.json->is_array() ? *part.json : Json::array({*part.json});
  WEFT_RETURN_IF_ERROR(part.Expect(std::ranges::all_of(list, &Json::is_string), "names"));
  return list.get<std::vector<std::string>>();
}

absl::StatusOr<Bounds> ReadBounds(const Part& schema, std::string_view least,
                                  std::string_view most) {
  Bounds bounds;
  for (const auto& [key, bound] : {std::pair{least, &bounds.least}, {most, &bounds.most}}) {
    if (!schema.Has(key)) continue;
    const Part count = schema[key];
    WEFT_RETURN_IF_ERROR(count.Expect(IsWhole(*count.json) && *count.json >= 0, "a count"));
    *bound = static_cast<int32_t>(std::min<double>(count.json->get<double>(), kUnbounded));
  }
  return bounds;
}

class SchemaCompiler {
 public:
  SchemaCompiler(JsonGrammar& json, const Json& document)
      : json_(json), g_(json.grammar()), document_(document) {}

  // References are compiled one after another, so only the document's own nesting recurses.
  absl::StatusOr<CompiledSchema> Run() {
    const Rule root = RuleFor({&document_, "#"});
    while (!pending_.empty()) {
      const Part next = std::move(pending_.back());
      pending_.pop_back();
      WEFT_ASSIGN_OR_RETURN(const Rule rule, Compile(next));
      g_.AddAlternative(referenced_.at(next.json), rule);
    }
    if (!g_.Satisfiable()[root]) return InvalidArgument("no value that Weft can write fits it");
    return CompiledSchema{root, std::move(root_members_)};
  }

 private:
  Rule RuleFor(Part schema) {
    const auto [entry, is_new] = referenced_.emplace(schema.json, 0);
    if (is_new) {
      entry->second = g_.Never();
      pending_.push_back(std::move(schema));
    }
    return entry->second;
  }

  absl::StatusOr<Rule> Compile(const Part& schema) {
    if (g_.size() > kMostRules) return InvalidArgument("it is too large to compile");
    if (schema.json->is_boolean()) return schema.json->get<bool>() ? json_.value() : g_.Never();
    WEFT_RETURN_IF_ERROR(
        schema.Expect(schema.json->is_object(), "a schema: an object or a boolean"));

    const auto* lone =
        std::ranges::find_if(kLoneKeywords, [&](auto key) { return schema.Has(key); });
    const std::string_view alone = lone != std::end(kLoneKeywords) ? *lone : "";
    WEFT_RETURN_IF_ERROR(CheckKeywords(schema, alone));
    if (alone == "$ref") return Reference(schema[alone]);
    if (alone == "anyOf" || alone == "allOf") return Alternatives(schema[alone], alone == "allOf");

    WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> types, TypesOf(schema));
    if (alone == "const") return Constants(Json::array({*schema[alone].json}), types);
    if (alone == "enum") {
      WEFT_RETURN_IF_ERROR(schema[alone].Expect(schema[alone].json->is_array(), "an array"));
      return Constants(*schema[alone].json, types);
    }
    if (types.empty()) return json_.value();
    std::vector<Rule> options;
    for (const std::string& type : types) {
      WEFT_ASSIGN_OR_RETURN(options.emplace_back(), OfType(schema, type));
    }
    return g_.Choice(std::move(options));
  }

  // An absent schema accepts anything.
  absl::StatusOr<Rule> CompileIfPresent(const Part& parent, std::string_view key) {
    return parent.Has(key) ? Compile(parent[key]) : json_.value();
  }

  absl::StatusOr<std::vector<Rule>> CompileEach(const Part& list) {
    WEFT_RETURN_IF_ERROR(list.Expect(list.json->is_array(), "an array of schemas"));
    std::vector<Rule> rules(list.json->size());
    for (size_t i = 0; i < rules.size(); ++i) {
      WEFT_ASSIGN_OR_RETURN(rules[i], Compile(list[i]));
    }
    return rules;
  }

  static absl::Status CheckKeywords(const Part& schema, std::string_view alone) {
    for (const auto& [key, value] : schema.json->items()) {
      if (std::ranges::count(kAnnotations, key) > 0) continue;
      if (key != "type" && std::ranges::count(kLoneKeywords, key) == 0 &&
          std::ranges::count(kTypedKeywords, key, &TypedKeyword::name) == 0) {
        return InvalidArgument("the keyword \"{}\" at {} is not supported", key, schema.path);
      }
      const bool filters_constants = key == "type" && (alone == "const" || alone == "enum");
      if (!alone.empty() && key != alone && !filters_constants) {
        return InvalidArgument("the keyword \"{}\" at {} is not supported beside \"{}\"", key,
                               schema.path, alone);
      }
    }
    return absl::OkStatus();
  }

  // Without a `type`, those that its keywords are about. None means any.
  static absl::StatusOr<std::vector<std::string>> TypesOf(const Part& schema) {
    std::set<std::string> types;
    if (schema.Has("type")) {
      WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> named, ReadNames(schema["type"]));
      WEFT_RETURN_IF_ERROR(schema["type"].Expect(!named.empty(), "one type or more"));
      types.insert(named.begin(), named.end());
    } else {
      for (const auto& [name, type] : kTypedKeywords) {
        if (schema.Has(name)) types.emplace(type);
      }
    }
    return std::vector(types.begin(), types.end());
  }

  absl::StatusOr<Rule> Reference(const Part& reference) {
    const std::string target =
        reference.json->is_string() ? reference.json->get<std::string>() : "";
    WEFT_RETURN_IF_ERROR(reference.Expect(target.starts_with('#'), "a pointer that starts with #"));
    if (const Json* schema = FollowReference(document_, *reference.json))
      return RuleFor({schema, target});
    return InvalidArgument("{} is \"{}\", which the schema does not have", reference.path, target);
  }

  absl::StatusOr<Rule> Alternatives(const Part& list, bool only_one) {
    WEFT_ASSIGN_OR_RETURN(std::vector<Rule> options, CompileEach(list));
    WEFT_RETURN_IF_ERROR(list.Expect(!only_one || options.size() == 1, "a list of one schema"));
    return g_.Choice(std::move(options));
  }

  Rule Constants(const Json& values, const std::vector<std::string>& types) {
    std::vector<Rule> options;
    for (const Json& value : values) {
      const auto fits = [&](std::string_view type) { return HasType(value, type); };
      if (types.empty() || std::ranges::any_of(types, fits)) {
        options.push_back(g_.Literal(ToText(value)));
      }
    }
    return g_.Choice(std::move(options));
  }

  absl::StatusOr<Rule> OfType(const Part& schema, std::string_view type) {
    if (type == "null") return g_.Literal("null");
    if (type == "boolean") return json_.boolean();
    if (type == "integer" || type == "number") return Numbers(schema, type == "integer");
    if (type == "string") return Strings(schema);
    if (type == "array") return Arrays(schema);
    if (type == "object") return Objects(schema);
    return InvalidArgument("{}/type has \"{}\", which is not a type", schema.path, type);
  }

  absl::StatusOr<Rule> Numbers(const Part& schema, bool whole) {
    std::vector<NumberLimit> limits;
    for (const std::string_view key :
         {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
      if (!schema.Has(key)) continue;
      WEFT_RETURN_IF_ERROR(schema[key].Expect(schema[key].json->is_number(), "a number"));
      limits.push_back({.value = schema[key].json->get<long double>(),
                        .is_upper = key.ends_with("aximum"),
                        .is_exclusive = key.starts_with("exclusive")});
    }
    if (limits.empty()) return whole ? json_.integer() : json_.number();
    return NumberRange(g_, limits, whole);
  }

  absl::StatusOr<Rule> Strings(const Part& schema) {
    if (!schema.Has("format")) {
      WEFT_ASSIGN_OR_RETURN(const Bounds length, ReadBounds(schema, "minLength", "maxLength"));
      return json_.String(length);
    }
    if (schema.Has("minLength") || schema.Has("maxLength")) {
      return InvalidArgument("the keyword \"format\" at {} is not supported beside a length",
                             schema.path);
    }
    const Json& name = *schema["format"].json;
    const std::optional<Rule> text =
        StringFormat(g_, name.is_string() ? name.get<std::string>() : "");
    if (text) return json_.Quoted(*text);
    return InvalidArgument("the format {} at {} is not supported; {} are", ToText(name),
                           schema.path, kFormatNames);
  }

  absl::StatusOr<Rule> Arrays(const Part& schema) {
    std::vector<Rule> first_items;
    if (schema.Has("prefixItems")) {
      WEFT_ASSIGN_OR_RETURN(first_items, CompileEach(schema["prefixItems"]));
    }
    WEFT_ASSIGN_OR_RETURN(const Rule items, CompileIfPresent(schema, "items"));
    WEFT_ASSIGN_OR_RETURN(const Bounds count, ReadBounds(schema, "minItems", "maxItems"));
    return json_.Array(std::move(first_items), items, count);
  }

  absl::StatusOr<Rule> Objects(const Part& schema) {
    std::vector<JsonGrammar::Member> members;
    std::map<std::string, size_t> indices;
    if (schema.Has("properties")) {
      const Part properties = schema["properties"];
      WEFT_RETURN_IF_ERROR(properties.Expect(properties.json->is_object(), "an object"));
      for (const auto& [name, property] : properties.json->items()) {
        WEFT_ASSIGN_OR_RETURN(const Rule value,
                              Compile({&property, fmt::format("{}/{}", properties.path, name)}));
        indices[name] = members.size();
        members.push_back({name, value, /*required=*/false});
      }
    }
    WEFT_ASSIGN_OR_RETURN(const Rule others, CompileIfPresent(schema, "additionalProperties"));
    if (schema.Has("required")) {
      WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadNames(schema["required"]));
      for (const std::string& name : names) {
        const auto [entry, is_new] = indices.emplace(name, members.size());
        if (is_new) members.push_back({name, others});
        members[entry->second].required = true;
      }
    }
    const bool invites_others = schema.Has("additionalProperties") || !schema.Has("properties");
    if (members.empty() && invites_others) return json_.Map(others);
    if (schema.json == &document_) root_members_ = members;
    return json_.Object(members);
  }

  JsonGrammar& json_;
  Grammar& g_;
  const Json& document_;
  std::map<const Json*, Rule> referenced_;
  std::vector<Part> pending_;
  std::optional<std::vector<JsonGrammar::Member>> root_members_;
};

absl::StatusOr<Json> ParseSchema(std::string_view schema) {
  constexpr size_t kMostBytes = 1 << 19;
  if (schema.size() <= kMostBytes) return ParseClientJson(schema);
  return InvalidArgument("it has {} bytes, but may have {}", schema.size(), kMostBytes);
}

}  // namespace

absl::StatusOr<Rule> CompileSchema(JsonGrammar& json, std::string_view schema) {
  WEFT_ASSIGN_OR_RETURN(const Json document, ParseSchema(schema));
  WEFT_ASSIGN_OR_RETURN(const CompiledSchema compiled, SchemaCompiler(json, document).Run());
  return compiled.rule;
}

absl::StatusOr<CompiledSchema> CompileObjectSchema(JsonGrammar& json, std::string_view schema) {
  WEFT_ASSIGN_OR_RETURN(Json document, ParseSchema(schema));
  const Part root = {&document, "#"};
  WEFT_RETURN_IF_ERROR(root.Expect(document.is_object(), "an object"));
  if (root.Has("type")) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> types, ReadNames(root["type"]));
    WEFT_RETURN_IF_ERROR(root["type"].Expect(std::ranges::count(types, "object") > 0, "object"));
  }
  const auto has = [&](std::string_view key) { return document.contains(key); };
  if (root.Has("type") || std::ranges::none_of(kLoneKeywords, has)) document["type"] = "object";
  return SchemaCompiler(json, document).Run();
}

}  // namespace weft::grammar
