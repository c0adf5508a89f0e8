#include "coordinator/reply/parts.h"

#include <utility>

namespace weft {
namespace {

template <typename Item>
Item& AtIndex(uint32_t index, google::protobuf::RepeatedPtrField<Item>& items) {
  for (uint32_t size = items.size(); size <= index; ++size) items.Add()->set_index(size);
  return items[static_cast<int>(index)];
}

// Merging appends lists and replaces whatever else is set, so texts are taken out first.
void AppendCall(v1::ToolCall& part, v1::ToolCall& whole) {
  whole.mutable_arguments()->append(std::exchange(*part.mutable_arguments(), ""));
  whole.MergeFrom(part);
}

void AppendChoice(v1::Choice& part, v1::Choice& whole) {
  whole.mutable_text()->append(std::exchange(*part.mutable_text(), ""));
  whole.mutable_reasoning()->append(std::exchange(*part.mutable_reasoning(), ""));
  for (v1::ToolCall& call : *part.mutable_tool_calls()) {
    AppendCall(call, AtIndex(call.index(), *whole.mutable_tool_calls()));
  }
  part.clear_tool_calls();
  whole.MergeFrom(part);
}

}  // namespace

void AppendPart(v1::GenerateResponse part, v1::GenerateResponse& whole) {
  for (v1::Choice& choice : *part.mutable_choices()) {
    AppendChoice(choice, AtIndex(choice.index(), *whole.mutable_choices()));
  }
  part.clear_choices();
  whole.MergeFrom(part);
}

}  // namespace weft
