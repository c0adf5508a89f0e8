# These run both emulated and on a GPU.
set(sources
  attention_exactness_test.cc
  attention_family_test.cc
  attention_plan_test.cc
  attention_test.cc
  experts_mixture_test.cc
  experts_test.cc
  matmul_cublas_test.cc
  matmul_order_test.cc
  matmul_test.cc
  backend_subject.cc
  backend_test.cc
  chooser_test.cc
  primitives_kernels.cu
  model_test.cc
  primitives_recording_kernels.cu
  primitives_recording_test.cc
  primitives_runtime_test.cc
  primitives_test.cc
)
# These include tests/support/cuda/emulator.h.
set(emulated_only_sources
  emulator_host_bugs_test.cc
  emulator_kernel_bugs_test.cc
  emulator_tensor_core_test.cc
  experts_host_test.cc
  matmul_plan_test.cc
  model_replay_test.cc
)
set(libraries weft_kernels weft_models weft_stage weft_test_support)

# The tests look for it beside their program.
configure_file(h100_recording.jsonl . COPYONLY)

# Files whose names begin with the same word compile together.
foreach(source IN LISTS sources emulated_only_sources)
  string(REGEX MATCH "^[a-z]+" group ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

set(tests ${sources} ${emulated_only_sources})
set(kernels ${tests})
list(FILTER tests EXCLUDE REGEX "\\.cu$")
list(FILTER kernels INCLUDE REGEX "\\.cu$")

add_library(cuda_emulated_cases OBJECT ${tests})
target_link_libraries(cuda_emulated_cases PUBLIC weft_emulator_headers ${libraries})
target_compile_options(cuda_emulated_cases PRIVATE -O1)
set_target_properties(cuda_emulated_cases PROPERTIES UNITY_BUILD_MODE GROUP)

weft_emulated_kernels(cuda_emulated_test_kernels SOURCES ${kernels} OPTIONS -O1)
weft_test(cuda_emulated_test
  SOURCES $<TARGET_OBJECTS:cuda_emulated_test_kernels>
  LIBRARIES contract_cases cuda_emulated_cases weft_cuda_emulated)

if(TARGET weft_cuda_emulated_asan)
  get_property(options GLOBAL PROPERTY WEFT_SANITIZED_KERNEL_OPTIONS)
  weft_emulated_kernels(cuda_emulated_asan_test_kernels SOURCES ${kernels} OPTIONS ${options})
  weft_test(cuda_emulated_asan_test
    SOURCES $<TARGET_OBJECTS:cuda_emulated_asan_test_kernels>
    LIBRARIES contract_cases cuda_emulated_cases weft_cuda_emulated_asan)
endif()

# It needs a GPU, so ctest does not run it.
if(WEFT_HAS_CUDA)
  add_executable(cuda_device_test ${sources} device_main.cc)
  target_link_libraries(cuda_device_test PRIVATE contract_cases weft_cuda ${libraries})
  target_compile_options(cuda_device_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set_target_properties(cuda_device_test PROPERTIES UNITY_BUILD_MODE GROUP)
endif()

add_subdirectory(benchmark)
