cmake_minimum_required(VERSION 3.25)
project(weft VERSION 0.1.0
        DESCRIPTION "Serves language models that are split across workers" LANGUAGES C CXX)

option(WEFT_BUILD_TESTS "Build the tests and the kernel benchmarks" ON)
option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(WEFT_FUZZ "Instrument everything for libFuzzer, which needs Clang" OFF)
set(WEFT_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/cuda.cmake)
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
include(cmake/install.cmake)

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
