#include "coordinator/chat/tagged_call.h"

#include <set>
#include <string>
#include <utility>

#include "coordinator/text/json.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

// Templates print earlier calls' values as Python does, and models copy that.
std::string BareValueAsJson(std::string_view text, const std::set<std::string>& types) {
  if (types.contains("null") && (text == "None" || text == "null")) return "null";
  std::string_view json = text;
  if (text == "True") json = "true";
  if (text == "False") json = "false";
  if (text == "None") json = "null";
  const absl::StatusOr<ClientJson> value = ParseClientJson(json);
  if (!value.ok()) return ToText(text);
  if (!types.contains("string")) return std::string(json);
  // What may be a string is one, unless it spells a value of another type that it may have.
  const bool has_type = types.contains(value->type_name()) ||
                        (value->is_number_integer() && types.contains("integer"));
  return has_type && !value->is_string() && !value->is_null() ? std::string(json) : ToText(text);
}

// One argument's value, up to the tag that ends it. One that can only be a string is passed on as
// it comes, since it may be a whole file.
class BareValue {
 public:
  BareValue(const CallTags& tags, std::set<std::string> types, bool is_enforced, CallSoFar& call)
      : tags_(&tags),
        types_(std::move(types)),
        streams_(types_.contains("string") && types_.size() == 1),
        is_json_(is_enforced && !types_.contains("string")),
        awaits_padding_(tags.pads_values) {
    if (streams_) call.arguments += '"';
  }

  // Returns whether the tag is complete.
  bool Push(char byte, CallSoFar& call) {
    if (std::exchange(awaits_padding_, false) && byte == '\n') return false;
    held_ += byte;
    // A grammar lets a string within JSON spell the tag.
    const bool is_quoted = is_json_ && json_.in_string();
    json_.Push(byte);
    while (!held_.empty() && (is_quoted || !tags_->value_end.starts_with(Unpadded()))) {
      Release(call);
    }
    if (Unpadded() != tags_->value_end) return false;
    held_.clear();
    return true;
  }

  void End(CallSoFar& call) {
    if (Unpadded().empty()) held_.clear();
    while (!held_.empty()) Release(call);
    call.arguments += streams_ ? "\"" : BareValueAsJson(text_, types_);
  }

 private:
  std::string_view Unpadded() const {
    return std::string_view{held_}.substr(tags_->pads_values && held_.starts_with('\n') ? 1 : 0);
  }

  void Release(CallSoFar& call) {
    const char byte = held_.front();
    held_.erase(0, 1);
    if (!streams_) {
      text_ += byte;
    } else if (static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\') {
      call.arguments += byte;
    } else {
      const std::string quoted = ToText(std::string(1, byte));
      call.arguments.append(quoted, 1, quoted.size() - 2);
    }
  }

  const CallTags* tags_;
  std::set<std::string> types_;
  bool streams_;
  bool is_json_;
  bool awaits_padding_;
  JsonScanner json_;
  std::string held_;  // It may be the start of the tag.
  std::string text_;
};

class TaggedCallReader final : public CallReader {
 public:
  TaggedCallReader(const CallTags& tags, const ReplySyntax& syntax)
      : tags_(&tags), syntax_(&syntax) {}

  CallProgress Push(char byte, CallSoFar& call) override {
    switch (stage_) {
      case Stage::kName:
        return PushName(byte, call);
      case Stage::kBetween:
        return PushBetween(byte, call);
      case Stage::kKey:
        return PushKey(byte, call);
      case Stage::kBeforeValue:
        return PushBeforeValue(byte, call);
      case Stage::kValue:
        if (value_->Push(byte, call)) EndValue(call);
        return CallProgress::kMore;
      case Stage::kObject:
        break;
    }
    call.arguments += byte;
    return object_.Push(byte) ? CallProgress::kDone : CallProgress::kMore;
  }

  void Finish(CallSoFar& call) override {
    if (stage_ == Stage::kValue) EndValue(call);
  }

 private:
  enum class Stage { kName, kBetween, kKey, kBeforeValue, kValue, kObject };

  CallProgress PushName(char byte, CallSoFar& call) {
    if (tag_ != tags_->name_start) {
      tag_ += byte;
      return tags_->name_start.starts_with(tag_) ? CallProgress::kMore : CallProgress::kEndedBefore;
    }
    if (IsNameByte(byte)) {
      name_ += byte;
      return CallProgress::kMore;
    }
    tag_.clear();
    stage_ = Stage::kBetween;
    if (name_.empty()) return CallProgress::kEndedBefore;
    // With no tag around it, only what follows tells a name from any other word.
    if (tags_->name_end.empty()) return PushBetween(byte, call);
    if (byte != tags_->name_end.front()) return CallProgress::kEndedBefore;
    call.name = name_;
    return CallProgress::kMore;
  }

  CallProgress PushBetween(char byte, CallSoFar& call) {
    if (tag_.empty() && absl::ascii_isspace(byte)) return CallProgress::kMore;
    if (tag_.empty() && byte == '{' && !has_arguments_) {
      call.name = name_;
      stage_ = Stage::kObject;
      return Push(byte, call);
    }
    tag_ += byte;
    if (tag_ == tags_->key_start) {
      call.name = name_;
      tag_.clear();
      key_.clear();
      stage_ = Stage::kKey;
      return CallProgress::kMore;
    }
    if (tag_ == tags_->call_end) call.name = name_;
    // Once it is known to be a call, any other tag ends it.
    const bool fits = call.name
                          ? tag_.starts_with('<')
                          : tags_->key_start.starts_with(tag_) || tags_->call_end.starts_with(tag_);
    if (fits && byte != '>') return CallProgress::kMore;
    return Close(fits ? CallProgress::kDone : CallProgress::kEndedBefore, call);
  }

  CallProgress PushKey(char byte, CallSoFar& call) {
    key_ += byte;
    if (!key_.ends_with(tags_->key_end)) return CallProgress::kMore;
    key_.resize(key_.size() - tags_->key_end.size());
    stage_ = Stage::kBeforeValue;
    if (tags_->value_start.empty()) BeginValue(call);
    return CallProgress::kMore;
  }

  CallProgress PushBeforeValue(char byte, CallSoFar& call) {
    if (tag_.empty() && absl::ascii_isspace(byte)) return CallProgress::kMore;
    tag_ += byte;
    if (!tags_->value_start.starts_with(tag_)) return Close(CallProgress::kEndedBefore, call);
    if (tag_ == tags_->value_start) BeginValue(call);
    return CallProgress::kMore;
  }

  void BeginValue(CallSoFar& call) {
    call.arguments += std::exchange(has_arguments_, true) ? ", " : "{";
    call.arguments += ToText(key_) + ": ";
    std::set<std::string> types;
    const auto tool = syntax_->tools.find(name_);
    const bool is_known = tool != syntax_->tools.end();
    if (is_known && tool->second.types.contains(key_)) types = tool->second.types.at(key_);
    const bool is_enforced = is_known && tool->second.is_enforced;
    // A grammar writes nothing else bare for what may be a string.
    if (is_enforced && types.contains("string")) {
      std::erase_if(types, [](const auto& type) { return type != "string" && type != "null"; });
    }
    value_.emplace(*tags_, std::move(types), is_enforced, call);
    tag_.clear();
    stage_ = Stage::kValue;
  }

  void EndValue(CallSoFar& call) {
    value_->End(call);
    stage_ = Stage::kBetween;
  }

  CallProgress Close(CallProgress progress, CallSoFar& call) const {
    call.arguments += has_arguments_ ? "}" : "{}";
    return progress;
  }

  const CallTags* tags_;
  const ReplySyntax* syntax_;
  Stage stage_ = Stage::kName;
  std::string tag_;
  std::string name_;
  std::string key_;
  std::optional<BareValue> value_;
  JsonScanner object_;
  bool has_arguments_ = false;
};

}  // namespace

Copyable<CallReader> ReadTaggedCall(const CallTags& tags, const ReplySyntax& syntax) {
  return TaggedCallReader(tags, syntax);
}

}  // namespace weft
