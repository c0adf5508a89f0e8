#include "model/checkpoint/json.h"

#include <cmath>
#include <limits>

#include "base/mapped_file.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace weft::checkpoint {

struct Json::Document {
  std::string name;
  nlohmann::json root;
};

absl::StatusOr<Json> Json::Parse(std::string_view text, std::string name) {
  const auto document = std::make_shared<Document>();
  document->name = std::move(name);
  try {
    document->root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Between the library's tag and its quotation of raw bytes are the line and the column.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    return InvalidArgument("{} is not valid JSON: {}", document->name,
                           reason.substr(0, reason.find("; last read")));
  }
  return Json(document, &document->root, "");
}

absl::StatusOr<Json> Json::Read(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  return Parse({reinterpret_cast<const char*>(file->bytes().data()), file->bytes().size()}, path);
}

absl::StatusOr<Json> Json::ReadIfPresent(const std::string& path) {
  absl::StatusOr<Json> json = Read(path);
  return absl::IsNotFound(json.status()) ? Parse("null", path) : json;
}

Json Json::operator[](std::string_view key) const {
  return Member(key, Has(key) ? &(*value_)[std::string(key)] : nullptr);
}

bool Json::Has(std::string_view key) const {
  return is_object() && value_->contains(std::string(key));
}

bool Json::is_null() const { return value_ == nullptr || value_->is_null(); }

bool Json::is_array() const { return !is_null() && value_->is_array(); }

bool Json::is_object() const { return !is_null() && value_->is_object(); }

absl::StatusOr<int64_t> Json::Integer(std::optional<int64_t> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (!is_null() && value_->is_number_float()) {  // Python writes a product such as 8192.0.
    const auto real = value_->get<double>();
    if (real == std::trunc(real) && std::abs(real) <= 0x1p53) return static_cast<int64_t>(real);
  }
  if (is_null() || !value_->is_number_integer()) return ShouldBe("an integer");
  const auto integer = value_->get<int64_t>();
  if (value_->is_number_unsigned() && integer < 0) return ShouldBe("less than 2^63");
  return integer;
}

absl::StatusOr<double> Json::Real(std::optional<double> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (is_null() || !value_->is_number()) return ShouldBe("a number");
  return value_->get<double>();
}

absl::StatusOr<bool> Json::Bool(std::optional<bool> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (is_null() || !value_->is_boolean()) return ShouldBe("true or false");
  return value_->get<bool>();
}

absl::StatusOr<std::string_view> Json::String(std::optional<std::string_view> fallback) const {
  if (is_null() && fallback) return *fallback;
  if (is_null() || !value_->is_string()) return ShouldBe("a string");
  return value_->get_ref<const std::string&>();
}

absl::StatusOr<uint32_t> Json::Count() const {
  WEFT_ASSIGN_OR_RETURN(const int64_t count, Integer());
  if (count < 1 || count > std::numeric_limits<int32_t>::max()) {
    return ShouldBe("from 1 to 2^31 - 1");
  }
  return static_cast<uint32_t>(count);
}

absl::StatusOr<double> Json::Positive(std::optional<double> fallback) const {
  WEFT_ASSIGN_OR_RETURN(const double number, Real(fallback));
  if (number < std::numeric_limits<float>::min() || number > std::numeric_limits<float>::max()) {
    return ShouldBe("a positive float");
  }
  return number;
}

absl::StatusOr<std::vector<Json>> Json::Elements() const {
  std::vector<Json> elements;
  if (is_null()) return elements;
  if (!is_array()) return ShouldBe("a list");
  for (const nlohmann::json& element : *value_) {
    elements.push_back(Json(document_, &element, fmt::format("{}[{}]", place_, elements.size())));
  }
  return elements;
}

absl::StatusOr<std::vector<std::pair<std::string_view, Json>>> Json::Members() const {
  std::vector<std::pair<std::string_view, Json>> members;
  if (is_null()) return members;
  if (!is_object()) return ShouldBe("an object");
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(key, Member(key, &value));
  }
  return members;
}

absl::Status Json::ShouldBe(std::string_view expected) const {
  return InvalidArgument("{} should be {}, but is {}", Place(), expected, Text());
}

absl::Status Json::Unsupported(std::string_view advice) const {
  return Unimplemented("{} is {}, which is not supported{}{}", Place(), Text(),
                       advice.empty() ? "" : "; ", advice);
}

Json Json::Member(std::string_view key, const nlohmann::json* value) const {
  return {document_, value, fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", key)};
}

std::string Json::Place() const {
  return place_.empty() ? document_->name : fmt::format("{}: {}", document_->name, place_);
}

std::string Json::Text() const {
  if (value_ == nullptr) return "missing";
  // Printing these would recurse as deep as the document chose.
  if (is_array()) return "a list";
  if (is_object()) return "an object";
  return value_->dump();
}

}  // namespace weft::checkpoint
