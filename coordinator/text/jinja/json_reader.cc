#include "coordinator/text/jinja/json_reader.h"

#include <string>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/error.h"
#include "coordinator/text/utf8.h"
#include "nlohmann/json.hpp"

namespace weft::jinja {
namespace {

// Builds values from the parser's events, so that the limits apply before memory is spent.
class ValueBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  ValueBuilder(Budget& budget, std::string_view what) : budget_(budget), what_(what) {}

  Value result() const { return open_.front().front(); }

  bool null() override { return Add(Value()); }
  bool boolean(bool value) override { return Add(Value::Bool(value)); }
  bool number_integer(int64_t value) override { return Add(Value::Integer(value)); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? number_integer(static_cast<int64_t>(value))
                                         : AddText(std::to_string(value), Type::kLongInteger);
  }
  bool number_float(double value, const std::string& text) override {
    const bool is_integer = text.find_first_of(".eE") == std::string::npos;
    return is_integer ? AddText(text, Type::kLongInteger) : Add(Value::Float(value));
  }
  bool string(std::string& text) override { return AddText(text, Type::kString); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }

  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Value::List(budget_, Close())); }
  bool start_object(size_t /*size*/) override { return Open(); }
  bool end_object() override {
    const std::vector<Value> members = Close();
    Dict dict;
    for (size_t i = 0; i < members.size(); i += 2) dict.Set(members[i], members[i + 1]);
    return Add(Value::FromDict(budget_, std::move(dict)));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    Fail("{} are not valid JSON: {}", what_, ValidUtf8(std::string(error.what()).substr(0, 300)));
  }

 private:
  bool Add(Value value) {
    reservation_.Grow(sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }
  bool AddText(std::string_view text, Type type) {
    return Add(Value::String(budget_, MarkedText(text), type));
  }
  bool Open() {
    CheckDepth(static_cast<int>(open_.size()), budget_.limits().value_depth, what_);
    open_.emplace_back();
    return true;
  }
  std::vector<Value> Close() {
    std::vector<Value> members = std::move(open_.back());
    open_.pop_back();
    return members;
  }

  Budget& budget_;
  std::string_view what_;
  Reservation reservation_{budget_};
  // The members so far of each open container, keys and values in turn. The first is the document.
  std::vector<std::vector<Value>> open_{1};
};

}  // namespace

Value ReadJson(Budget& budget, std::string_view json, std::string_view what) {
  ValueBuilder builder(budget, what);
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace weft::jinja
