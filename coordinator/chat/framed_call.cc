#include "coordinator/chat/framed_call.h"

#include <string>

namespace weft {
namespace {

class FramedCallReader final : public CallReader {
 public:
  explicit FramedCallReader(const CallFrame& frame) : frame_(&frame) {}

  CallProgress Push(char byte, CallSoFar& call) override {
    switch (stage_) {
      case Stage::kBefore:
        return PushBefore(byte, call);
      case Stage::kName:
        if (!IsNameByte(byte)) return PushAfter(byte, call);
        name_ += byte;
        return CallProgress::kMore;
      case Stage::kAfter:
        return PushAfter(byte, call);
      case Stage::kArguments:
        break;
    }
    call.arguments += byte;
    return arguments_.Push(byte) ? CallProgress::kDone : CallProgress::kMore;
  }

 private:
  enum class Stage { kBefore, kName, kAfter, kArguments };

  CallProgress PushBefore(char byte, CallSoFar& call) {
    if (absl::ascii_isspace(byte)) return CallProgress::kMore;
    if (IsNameByte(byte) && text_ == frame_->before_name) {
      text_.clear();
      stage_ = Stage::kName;
      return Push(byte, call);
    }
    text_ += byte;
    if (text_ == frame_->opening) text_.clear();
    return frame_->opening.starts_with(text_) || frame_->before_name.starts_with(text_)
               ? CallProgress::kMore
               : CallProgress::kEndedBefore;
  }

  CallProgress PushAfter(char byte, CallSoFar& call) {
    stage_ = Stage::kAfter;
    if (absl::ascii_isspace(byte)) return CallProgress::kMore;
    if (!text_.empty() && text_ == frame_->before_id) {
      if (IsNameByte(byte)) return CallProgress::kMore;
      text_.clear();
    }
    // A call without arguments may go straight on to the marker that ends it.
    if (byte != '{' && (byte != '<' || text_ != frame_->after_name)) {
      text_ += byte;
      return frame_->after_name.starts_with(text_) || frame_->before_id.starts_with(text_)
                 ? CallProgress::kMore
                 : CallProgress::kEndedBefore;
    }
    call.name = frame_->name_in != nullptr ? std::string(frame_->name_in(name_)) : name_;
    if (byte == '<') {
      call.arguments += "{}";
      return CallProgress::kEndedBefore;
    }
    stage_ = Stage::kArguments;
    return Push(byte, call);
  }

  const CallFrame* frame_;
  Stage stage_ = Stage::kBefore;
  std::string text_;  // Of the frame, on this side of the name.
  std::string name_;
  JsonScanner arguments_;
};

}  // namespace

Copyable<CallReader> ReadFramedCall(const CallFrame& frame) { return FramedCallReader(frame); }

}  // namespace weft
