cmake_minimum_required(VERSION 3.25)
project(weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_BUILD_TESTS "Build the tests and the kernel benchmarks" ON)
option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(WEFT_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(model)
add_subdirectory(kernels)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(client)
add_subdirectory(tools/weft)

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
