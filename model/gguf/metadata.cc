#include "model/gguf/metadata.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "model/gguf/encoding.h"

namespace weft::gguf {
namespace {

using enum ValueType;

struct ValueTypeInfo {
  std::string_view name;
  int bytes;
};

// In ValueType's order.
constexpr ValueTypeInfo kValueTypes[] = {
    {"uint8", 1},  {"int8", 1},    {"uint16", 2},  {"int16", 2},  {"uint32", 4},
    {"int32", 4},  {"float32", 4}, {"bool", 1},    {"string", 0}, {"array", 0},
    {"uint64", 8}, {"int64", 8},   {"float64", 8},
};

// Calls `function` with the element at `index`, in its own type. Not for strings.
template <typename Function>
auto VisitNumber(const Value& value, uint64_t index, Function function) {
  const char* const bytes = value.encoded.data() + index * ElementBytes(value.type);
  // clang-format off
  switch (value.type) {
    case kInt8:    return function(LoadNumber<int8_t>(bytes));
    case kUint16:  return function(LoadNumber<uint16_t>(bytes));
    case kInt16:   return function(LoadNumber<int16_t>(bytes));
    case kUint32:  return function(LoadNumber<uint32_t>(bytes));
    case kInt32:   return function(LoadNumber<int32_t>(bytes));
    case kUint64:  return function(LoadNumber<uint64_t>(bytes));
    case kInt64:   return function(LoadNumber<int64_t>(bytes));
    case kFloat32: return function(LoadNumber<float>(bytes));
    case kFloat64: return function(LoadNumber<double>(bytes));
    default:       return function(LoadNumber<uint8_t>(bytes));
  }
  // clang-format on
}

template <typename T>
T NumberAt(const Value& value, uint64_t index) {
  return VisitNumber(value, index, [](auto number) { return static_cast<T>(number); });
}

absl::StatusOr<int64_t> IntegerAt(std::string_view key, const Value& value, uint64_t index) {
  const auto integer = NumberAt<int64_t>(value, index);
  if (value.type == kUint64 && integer < 0) {
    return InvalidArgument("{} is too large: {}", key, static_cast<uint64_t>(integer));
  }
  return integer;
}

// Takes the first string off `encoded`.
std::string_view TakeString(std::string_view& encoded) {
  const std::string_view text = encoded.substr(8, LoadNumber<uint64_t>(encoded.data()));
  encoded.remove_prefix(8 + text.size());
  return text;
}

std::string Quote(std::string_view text, size_t limit) {
  size_t end = std::min(text.size(), limit);
  while (end > 0 && end < text.size() && (text[end] & 0xC0) == 0x80) --end;  // A whole character.
  return fmt::format("\"{}{}\"", absl::Utf8SafeCEscape(std::string(text.substr(0, end))),
                     end < text.size() ? "..." : "");
}

template <typename T>
Value Numbers(ValueType type, std::span<const T> numbers) {
  const auto* const bytes = reinterpret_cast<const char*>(numbers.data());
  return {type, true, numbers.size(), std::string(bytes, bytes + numbers.size_bytes())};
}

template <typename T>
Value Number(ValueType type, T number) {
  Value value{.type = type};
  AppendNumber<T>(number, value.encoded);
  return value;
}

}  // namespace

int ElementBytes(ValueType type) { return kValueTypes[static_cast<int>(type)].bytes; }

std::string TypeName(const Value& value) {
  const std::string_view name = kValueTypes[static_cast<int>(value.type)].name;
  return value.is_array ? fmt::format("{}[{}]", name, value.count) : std::string(name);
}

std::string Format(const Value& value, size_t limit) {
  std::string text;
  std::string_view strings = value.encoded;
  for (uint64_t i = 0; i < value.count; ++i) {
    if (i > 0) text += ", ";
    if (i > 0 && text.size() > limit) return fmt::format("[{}... {} in all]", text, value.count);
    if (value.type == kString) {
      text += Quote(TakeString(strings), limit);
    } else if (value.type == kBool) {
      text += NumberAt<bool>(value, i) ? "true" : "false";
    } else {
      text += VisitNumber(value, i, [](auto number) { return fmt::format("{}", number); });
    }
  }
  return value.is_array ? "[" + text + "]" : text;
}

absl::StatusOr<const Value*> Metadata::Find(std::string_view key, Kind kind, bool is_array) const {
  const auto entry = values_.find(key);
  if (entry == values_.end()) return NotFound("the model has no {}", key);
  const Value& value = entry->second;

  Kind found = Kind::kInteger;
  if (value.type == kFloat32 || value.type == kFloat64) found = Kind::kNumber;
  if (value.type == kBool) found = Kind::kBool;
  if (value.type == kString) found = Kind::kString;
  const bool fits = found == kind || (found == Kind::kInteger && kind == Kind::kNumber);
  if (fits && value.is_array == is_array) return &value;

  constexpr std::string_view kKindNames[] = {"integer", "number", "boolean", "string"};
  const std::string_view name = kKindNames[static_cast<int>(kind)];
  return InvalidArgument(
      "{} should be {}, but is the {} {}", key,
      is_array ? fmt::format("an array of {}s", name) : fmt::format("one {}", name),
      TypeName(value), Format(value, 40));
}

bool Metadata::Has(std::string_view key) const { return values_.contains(key); }

absl::StatusOr<int64_t> Metadata::Integer(std::string_view key,
                                          std::optional<int64_t> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kInteger, false));
  return IntegerAt(key, *value, 0);
}

absl::StatusOr<double> Metadata::Real(std::string_view key, std::optional<double> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kNumber, false));
  return NumberAt<double>(*value, 0);
}

absl::StatusOr<bool> Metadata::Bool(std::string_view key, std::optional<bool> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kBool, false));
  return NumberAt<bool>(*value, 0);
}

absl::StatusOr<std::string_view> Metadata::String(std::string_view key,
                                                  std::optional<std::string_view> fallback) const {
  if (fallback && !Has(key)) return *fallback;
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kString, false));
  std::string_view encoded = value->encoded;
  return TakeString(encoded);
}

absl::StatusOr<std::vector<int64_t>> Metadata::Integers(std::string_view key) const {
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kInteger, true));
  std::vector<int64_t> integers(value->count);
  for (uint64_t i = 0; i < value->count; ++i) {
    WEFT_ASSIGN_OR_RETURN(integers[i], IntegerAt(key, *value, i));
  }
  return integers;
}

absl::StatusOr<std::vector<bool>> Metadata::Bools(std::string_view key) const {
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kBool, true));
  std::vector<bool> bools(value->count);
  for (uint64_t i = 0; i < value->count; ++i) bools[i] = NumberAt<bool>(*value, i);
  return bools;
}

absl::StatusOr<std::vector<double>> Metadata::Reals(std::string_view key) const {
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kNumber, true));
  std::vector<double> reals(value->count);
  for (uint64_t i = 0; i < value->count; ++i) reals[i] = NumberAt<double>(*value, i);
  return reals;
}

absl::StatusOr<std::vector<std::string_view>> Metadata::Strings(std::string_view key) const {
  WEFT_ASSIGN_OR_RETURN(const Value* value, Find(key, Kind::kString, true));
  std::vector<std::string_view> strings(value->count);
  std::string_view encoded = value->encoded;
  for (std::string_view& text : strings) text = TakeString(encoded);
  return strings;
}

void Metadata::Set(std::string_view key, Value value) {
  values_.insert_or_assign(std::string(key), std::move(value));
}

void Metadata::SetUint32(std::string_view key, uint32_t value) { Set(key, Number(kUint32, value)); }

void Metadata::SetFloat(std::string_view key, float value) { Set(key, Number(kFloat32, value)); }

void Metadata::SetBool(std::string_view key, bool value) { Set(key, Number(kBool, value)); }

void Metadata::SetString(std::string_view key, std::string_view value) {
  Value text{.type = kString};
  AppendString(value, text.encoded);
  Set(key, std::move(text));
}

void Metadata::SetInt32s(std::string_view key, std::span<const int32_t> values) {
  Set(key, Numbers(kInt32, values));
}

void Metadata::SetFloats(std::string_view key, std::span<const float> values) {
  Set(key, Numbers(kFloat32, values));
}

void Metadata::SetStrings(std::string_view key, std::span<const std::string> values) {
  Value array{.type = kString, .is_array = true, .count = values.size()};
  for (const std::string& text : values) AppendString(text, array.encoded);
  Set(key, std::move(array));
}

void Metadata::Erase(std::string_view key) { values_.erase(std::string(key)); }

}  // namespace weft::gguf
