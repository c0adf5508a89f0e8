// Calls that are a name in a frame of fixed text, and then the arguments as a JSON object.
#pragma once

#include <string_view>

#include "coordinator/chat/readers.h"

namespace weft {

// The reader ignores white space around the name, and the frame has none.
struct CallFrame {
  std::string_view opening;  // It may have been read already, as a marker.
  std::string_view before_name;
  std::string_view after_name;
  // Takes the tool's name out of what is written in its place.
  std::string_view (*name_in)(std::string_view written) = nullptr;
  std::string_view before_id;  // It and an id, which is dropped, may come before `after_name`.
};

// The frame must outlive the reader.
Copyable<CallReader> ReadFramedCall(const CallFrame& frame);

}  // namespace weft
