#pragma once

#include <string>

namespace google::protobuf {
class Message;
}

namespace weft {

// Every field under its name in the .proto file, zeros too, and numbers as numbers. Protobuf's own
// JSON would quote each size.
std::string FormatJson(const google::protobuf::Message& message);

}  // namespace weft
