#include "coordinator/api/openai/fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace weft::openai {

Field::Field(const ClientJson* json, std::string path, absl::Status& status)
    : json_(json != nullptr && !json->is_null() ? json : nullptr),
      path_(std::move(path)),
      status_(&status) {}

Field Field::operator[](std::string_view name) {
  taken_.push_back(name);
  const ClientJson* member = nullptr;
  if (Expect(&ClientJson::is_object, "an object")) {
    if (const auto found = json_->find(std::string(name)); found != json_->end()) member = &*found;
  }
  return {member, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", name), *status_};
}

std::vector<Field> Field::Items() const {
  std::vector<Field> items;
  if (!Expect(&ClientJson::is_array, "an array")) return items;
  for (const ClientJson& item : *json_) {
    items.push_back(Field(&item, fmt::format("{}[{}]", path_, items.size()), *status_).Required());
  }
  return items;
}

const Field& Field::Required() const {
  if (!*this) Fail("is required");
  return *this;
}

std::optional<std::string> Field::String() const {
  if (!Expect(&ClientJson::is_string, "a string")) return std::nullopt;
  return json_->get<std::string>();
}

std::optional<bool> Field::Bool() const {
  if (!Expect(&ClientJson::is_boolean, "true or false")) return std::nullopt;
  return json_->get<bool>();
}

std::optional<float> Field::Number() const {
  if (!Expect(&ClientJson::is_number, "a number")) return std::nullopt;
  return json_->get<float>();
}

std::optional<int64_t> Field::Integer(int64_t least, int64_t most) const {
  if (!Expect(&ClientJson::is_number, "a whole number")) return std::nullopt;
  const auto value = json_->get<double>();
  if (value == std::floor(value) && value >= least && value <= most) return value;
  Fail(fmt::format("is {}, but must be a whole number from {} to {}", value, least, most));
  return std::nullopt;
}

std::string Field::Object() const {
  return Expect(&ClientJson::is_object, "an object") ? ToText(*json_) : "";
}

void Field::Fail(std::string_view complaint) const {
  if (!status_->ok()) return;
  *status_ = WithDetail(InvalidArgument("{} {}", path_, complaint), Detail::kField, path_);
}

void Field::RefuseIfPresent(std::string_view advice) const {
  if (*this) Fail(fmt::format("is not supported{}{}", advice.empty() ? "" : ": ", advice));
}

void Field::Ignore(std::initializer_list<std::string_view> names) {
  taken_.insert(taken_.end(), names);
}

void Field::RefuseOthers() {
  if (!Expect(&ClientJson::is_object, "an object")) return;
  for (auto member = json_->begin(); member != json_->end(); ++member) {
    if (std::ranges::count(taken_, member.key()) == 0) (*this)[member.key()].RefuseIfPresent();
  }
}

bool Field::Expect(bool (ClientJson::*is_kind)() const, std::string_view kind) const {
  if (!*this) return false;
  if ((json_->*is_kind)()) return true;
  Fail(fmt::format("must be {}, but is of type {}", kind, json_->type_name()));
  return false;
}

}  // namespace weft::openai
