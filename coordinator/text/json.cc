#include "coordinator/text/json.h"

#include <map>
#include <vector>

#include "base/status.h"
#include "coordinator/text/utf8.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

// The library's own builder takes quadratic time for an ordered object, and copies all its members
// whenever it grows.
class JsonBuilder final : public ClientJson::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }
  ClientJson TakeResult() { return std::move(open_.front().values.front()); }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t&) override { return Add(value); }
  bool string(string_t& value) override { return Add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Descend(); }
  bool start_array(size_t) override { return Descend(); }
  bool end_array() override { return Add(Ascend().values); }

  bool key(string_t& name) override {
    open_.back().keys.push_back(std::move(name));
    return Check(open_.back().keys.size(), 4096, "members in an object");
  }

  // Of a repeated key, the last value counts.
  bool end_object() override {
    Container members = Ascend();
    ClientJson::object_t object;
    object.reserve(members.keys.size());
    std::map<std::string_view, ClientJson*> places;
    for (size_t i = 0; i < members.keys.size(); ++i) {
      ClientJson*& place = places[members.keys[i]];
      if (place == nullptr) place = &object.emplace_back(members.keys[i], nullptr).second;
      *place = std::move(members.values[i]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const ClientJson::exception& error) override {
    // The library's message starts with "[its own code] ", and may quote a whole string.
    const std::string_view message = error.what();
    status_ =
        InvalidArgument("invalid JSON: {}", ValidUtf8(message.substr(message.find("] ") + 2, 300)));
    return false;
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    ClientJson::array_t values;
  };

  bool Check(size_t count, size_t most, std::string_view what) {
    if (count > most) status_ = InvalidArgument("the JSON has more than {} {}", most, what);
    return status_.ok();
  }
  bool Add(ClientJson value) {
    open_.back().values.push_back(std::move(value));
    return Check(++values_, 1 << 21, "values");
  }
  bool Descend() {
    open_.emplace_back();
    return Check(open_.size() - 1, 64, "levels of nesting");
  }
  Container Ascend() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  absl::Status status_;
  size_t values_ = 0;
  std::vector<Container> open_ = std::vector<Container>(1);  // The first takes the result.
};

}  // namespace

absl::StatusOr<ClientJson> ParseClientJson(std::string_view text) {
  JsonBuilder builder;
  if (!ClientJson::sax_parse(text, &builder)) return builder.status();
  return builder.TakeResult();
}

const ClientJson* FollowReference(const ClientJson& document, const ClientJson& reference) {
  try {
    const auto target = reference.get<std::string>();
    if (!target.starts_with('#')) return nullptr;
    return &document.at(ClientJson::json_pointer(target.substr(1)));
  } catch (const ClientJson::exception&) {
    return nullptr;
  }
}

std::string ToText(const ClientJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, ClientJson::error_handler_t::replace);
}

}  // namespace weft
