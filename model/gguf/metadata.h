// A GGUF file's key-value pairs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::gguf {

// The values are GGUF's.
enum class ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

// A scalar or an array, kept as the file encodes it. A vocabulary then costs one allocation and is
// decoded only by whoever needs it, and rewriting a file preserves every value exactly.
struct Value {
  ValueType type;  // Of the elements; never kArray.
  bool is_array = false;
  uint64_t count = 1;
  std::string encoded;  // The elements, little-endian; each string after its 64-bit length.
};

// The size of one element, or 0 for a string or an array.
int ElementBytes(ValueType type);

// "uint32", "string[32000]".
std::string TypeName(const Value& value);

// The value on one line, for people: strings are quoted and escaped, and what passes about `limit`
// characters is left out.
std::string Format(const Value& value, size_t limit);

// A getter fails, naming the key, if the value is of another kind, or is missing and has no
// fallback. Integers of any width are read as int64_t, and any number as double. Views last until
// the key is next set.
class Metadata {
 public:
  bool Has(std::string_view key) const;

  absl::StatusOr<int64_t> Integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  absl::StatusOr<double> Real(std::string_view key, std::optional<double> fallback = {}) const;
  absl::StatusOr<bool> Bool(std::string_view key, std::optional<bool> fallback = {}) const;
  absl::StatusOr<std::string_view> String(std::string_view key,
                                          std::optional<std::string_view> fallback = {}) const;

  absl::StatusOr<std::vector<int64_t>> Integers(std::string_view key) const;
  absl::StatusOr<std::vector<bool>> Bools(std::string_view key) const;
  absl::StatusOr<std::vector<double>> Reals(std::string_view key) const;
  absl::StatusOr<std::vector<std::string_view>> Strings(std::string_view key) const;

  void Set(std::string_view key, Value value);
  void SetUint32(std::string_view key, uint32_t value);
  void SetFloat(std::string_view key, float value);
  void SetBool(std::string_view key, bool value);
  void SetString(std::string_view key, std::string_view value);
  void SetInt32s(std::string_view key, std::span<const int32_t> values);
  void SetFloats(std::string_view key, std::span<const float> values);
  void SetStrings(std::string_view key, std::span<const std::string> values);
  void Erase(std::string_view key);

  const std::map<std::string, Value, std::less<>>& values() const { return values_; }

 private:
  enum class Kind { kInteger, kNumber, kBool, kString };

  absl::StatusOr<const Value*> Find(std::string_view key, Kind kind, bool is_array) const;

  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace weft::gguf
