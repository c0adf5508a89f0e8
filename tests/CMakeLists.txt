weft_library(weft_test_support
  SOURCES support/files.cc
  PUBLIC weft_base GTest::gmock)

add_subdirectory(support/cuda)
add_subdirectory(support/nccl)
add_subdirectory(base)
add_subdirectory(model)
add_subdirectory(kernels)
add_subdirectory(worker)
add_subdirectory(coordinator)
add_subdirectory(tools)
add_subdirectory(fuzz)

add_executable(weft_emulated)
target_link_libraries(weft_emulated PRIVATE weft_program weft_cuda_device weft_cuda_emulated)
weft_use_nccl_stand_in(weft_emulated)

# For the warnings and the lint. tests/deploy builds it against each installed package.
add_library(example_client OBJECT ${PROJECT_SOURCE_DIR}/examples/cpp_client/stream_reply.cc)
target_include_directories(example_client SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/public)
target_link_libraries(example_client PRIVATE weft_client)
