#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/text/json.h"

namespace weft::openai {

// A value in a request, which may be absent. Null counts as absent. A value of the wrong kind reads
// as absent too, and the first such mistake is kept in the status with the path to it, so that
// readers need not check after every field.
class Field {
 public:
  // Both must outlive this and all that is taken from it.
  Field(const ClientJson& root, absl::Status& status) : Field(&root, "", status) {}

  explicit operator bool() const { return json_ != nullptr; }
  const ClientJson* operator->() const { return json_; }
  const ClientJson& operator*() const { return *json_; }

  Field operator[](std::string_view name);
  std::vector<Field> Items() const;
  const Field& Required() const;

  std::optional<std::string> String() const;
  std::optional<bool> Bool() const;
  std::optional<float> Number() const;
  std::optional<int64_t> Integer(int64_t least, int64_t most) const;
  // As text, and empty if it is absent.
  std::string Object() const;

  // `complaint` goes on from the field's path: "must be a string".
  void Fail(std::string_view complaint) const;
  void RefuseIfPresent(std::string_view advice = "") const;
  void Ignore(std::initializer_list<std::string_view> names);
  // Refuses the members that have been neither taken nor ignored.
  void RefuseOthers();

 private:
  Field(const ClientJson* json, std::string path, absl::Status& status);
  bool Expect(bool (ClientJson::*is_kind)() const, std::string_view kind) const;

  const ClientJson* json_;
  std::string path_;
  absl::Status* status_;
  std::vector<std::string_view> taken_;
};

}  // namespace weft::openai
