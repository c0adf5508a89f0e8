#include "coordinator/text/json.h"

#include <vector>

#include "base/status.h"
#include "coordinator/text/utf8.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

// Reads the text without building anything.
class JsonLimits final : public ClientJson::json_sax_t {
 public:
  const absl::Status& status() const { return status_; }

  bool null() override { return CountValue(); }
  bool boolean(bool) override { return CountValue(); }
  bool number_integer(number_integer_t) override { return CountValue(); }
  bool number_unsigned(number_unsigned_t) override { return CountValue(); }
  bool number_float(number_float_t, const string_t&) override { return CountValue(); }
  bool string(string_t&) override { return CountValue(); }
  bool binary(binary_t&) override { return CountValue(); }
  bool start_object(size_t) override { return Descend(); }
  bool start_array(size_t) override { return Descend(); }
  bool end_object() override { return Ascend(); }
  bool end_array() override { return Ascend(); }
  bool key(string_t&) override { return Check(++members_.back(), 4096, "members in an object"); }

  bool parse_error(size_t, const std::string&, const ClientJson::exception& error) override {
    // The library's message starts with "[its own code] ", and may quote a whole string.
    const std::string_view message = error.what();
    status_ =
        InvalidArgument("invalid JSON: {}", ValidUtf8(message.substr(message.find("] ") + 2, 300)));
    return false;
  }

 private:
  bool Check(size_t count, size_t most, std::string_view what) {
    if (count > most) status_ = InvalidArgument("the JSON has more than {} {}", most, what);
    return status_.ok();
  }
  bool CountValue() { return Check(++values_, 1 << 21, "values"); }
  bool Descend() {
    members_.push_back(0);
    return CountValue() && Check(members_.size(), 64, "levels of nesting");
  }
  bool Ascend() {
    members_.pop_back();
    return true;
  }

  absl::Status status_;
  size_t values_ = 0;
  std::vector<size_t> members_;  // Of each open object or array.
};

}  // namespace

absl::StatusOr<ClientJson> ParseClientJson(std::string_view text) {
  JsonLimits limits;
  if (!ClientJson::sax_parse(text, &limits)) return limits.status();
  return absl::StatusOr<ClientJson>(absl::in_place, ClientJson::parse(text));
}

std::string ToText(const ClientJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, ClientJson::error_handler_t::replace);
}

}  // namespace weft
