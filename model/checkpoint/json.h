#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace weft::checkpoint {

// A place in a JSON document that someone else wrote. Nothing throws, and a value of the wrong kind
// is an error such as `config.json: rope_scaling.factor should be a number, but is "4"`. A missing
// value reads as null. Copies share the document, and views last as long as any of them.
class Json {
 public:
  // `name` stands for the document in messages.
  static absl::StatusOr<Json> Parse(std::string_view text, std::string name);
  static absl::StatusOr<Json> Read(const std::string& path);
  static absl::StatusOr<Json> ReadIfPresent(const std::string& path);  // Or else null.

  // Null unless this is an object with that key.
  Json operator[](std::string_view key) const;
  bool Has(std::string_view key) const;  // Even with null as its value.

  // This, unless it is null.
  Json Or(const Json& other) const { return is_null() ? other : *this; }

  bool is_null() const;
  bool is_array() const;
  bool is_object() const;

  // The fallback stands in for null.
  absl::StatusOr<int64_t> Integer(std::optional<int64_t> fallback = {}) const;
  absl::StatusOr<double> Real(std::optional<double> fallback = {}) const;
  absl::StatusOr<bool> Bool(std::optional<bool> fallback = {}) const;
  absl::StatusOr<std::string_view> String(std::optional<std::string_view> fallback = {}) const;

  absl::StatusOr<uint32_t> Count() const;  // An integer from 1 to 2^31 - 1.
  absl::StatusOr<double> Positive(std::optional<double> fallback = {}) const;  // As a float too.

  // Null has none of either.
  absl::StatusOr<std::vector<Json>> Elements() const;
  absl::StatusOr<std::vector<std::pair<std::string_view, Json>>> Members() const;

  // Errors that name this place and its value.
  absl::Status ShouldBe(std::string_view expected) const;
  absl::Status Unsupported(std::string_view advice = "") const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string place)
      : document_(std::move(document)), value_(value), place_(std::move(place)) {}

  Json Member(std::string_view key, const nlohmann::json* value) const;
  std::string Place() const;
  std::string Text() const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;  // Null if missing.
  std::string place_;
};

}  // namespace weft::checkpoint
