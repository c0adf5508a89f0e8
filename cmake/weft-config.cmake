# For find_package(weft), which defines weft::client. Its libraries are static, so a program must
# link the same gRPC, Protobuf and Abseil that Weft was built with.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)
find_dependency(fmt CONFIG)
find_dependency(spdlog CONFIG)
find_dependency(nlohmann_json CONFIG)
find_dependency(CURL)
find_dependency(OpenSSL)
include(${CMAKE_CURRENT_LIST_DIR}/weft-targets.cmake)
