# Messages and services are separate libraries, so that logic compiles without gRPC's headers.

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

foreach(name v1/cluster v1/inference v1/jobs internal/control internal/link
             internal/step internal/weights)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/weft/${name}.proto)
  set(stem ${generated}/weft/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
            --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
            ${source}
    DEPENDS ${source}
    VERBATIM)
  list(APPEND message_sources ${stem}.pb.cc)
  list(APPEND service_sources ${stem}.grpc.pb.cc)
endforeach()

weft_library(weft_messages SOURCES ${message_sources} PUBLIC protobuf::libprotobuf)
target_include_directories(weft_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_options(weft_messages PRIVATE -w)
set_target_properties(weft_messages PROPERTIES UNITY_BUILD OFF)  # protoc reuses file-local names.

weft_library(weft_services SOURCES ${service_sources} PUBLIC weft_messages gRPC::grpc++)
target_compile_options(weft_services PRIVATE -w -O1)

weft_library(weft_proto
  SOURCES address.cc json.cc sampling.cc tls.cc
  PUBLIC weft_base weft_messages
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
weft_library(weft_rpc SOURCES rpc.cc PUBLIC weft_proto weft_services)
