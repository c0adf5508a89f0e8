#include "proto/json.h"

#include "google/protobuf/message.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;
using Field = google::protobuf::FieldDescriptor;

Json ToJson(const google::protobuf::Message& message);

Json ValueToJson(const google::protobuf::Message& message, const Field* field) {
  const google::protobuf::Reflection& read = *message.GetReflection();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return read.GetBool(message, field);
    case Field::CPPTYPE_UINT32:
      return read.GetUInt32(message, field);
    case Field::CPPTYPE_UINT64:
      return read.GetUInt64(message, field);
    case Field::CPPTYPE_DOUBLE:
      return read.GetDouble(message, field);
    case Field::CPPTYPE_STRING:
      return read.GetString(message, field);
    case Field::CPPTYPE_ENUM:
      return std::string(read.GetEnum(message, field)->name());
    case Field::CPPTYPE_INT32:
      return read.GetInt32(message, field);
    case Field::CPPTYPE_INT64:
      return read.GetInt64(message, field);
    case Field::CPPTYPE_FLOAT:
      return read.GetFloat(message, field);
    case Field::CPPTYPE_MESSAGE:
      break;
  }
  return ToJson(read.GetMessage(message, field));
}

// It knows the kinds of list that cluster.proto and jobs.proto have.
Json ListToJson(const google::protobuf::Message& message, const Field* field) {
  const google::protobuf::Reflection& read = *message.GetReflection();
  Json list = Json::array();
  for (int i = 0; i < read.FieldSize(message, field); ++i) {
    list.push_back(field->cpp_type() == Field::CPPTYPE_UINT64
                       ? Json(read.GetRepeatedUInt64(message, field, i))
                       : ToJson(read.GetRepeatedMessage(message, field, i)));
  }
  return list;
}

Json ToJson(const google::protobuf::Message& message) {
  Json object;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    object[std::string(field->name())] =
        field->is_repeated() ? ListToJson(message, field) : ValueToJson(message, field);
  }
  return object;
}

}  // namespace

std::string FormatJson(const google::protobuf::Message& message) {
  return ToJson(message).dump(2) + "\n";
}

}  // namespace weft
