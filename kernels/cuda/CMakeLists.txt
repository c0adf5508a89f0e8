# The tests compile these same sources for the emulator, with or without a toolkit.
set(sources
  attention/attend.cu
  attention/attend_latent.cu
  attention/merge_splits.cu
  attention/paged_attention.cc
  attention/plan.cc
  attention/rope_and_store.cu
  attention/store_latent.cu
  attention/write_pages.cu
  delta_net/advance.cu
  delta_net/recurrence.cc
  delta_net/states.cu
  matmul/cublas.cc
  matmul/cublas_products.cc
  matmul/epilogue.cu
  matmul/fetch.cu
  matmul/format_table.cc
  matmul/grouped_products.cc
  matmul/instances/iq1_iq3.cu
  matmul/instances/iq2.cu
  matmul/instances/iq4_mxfp4.cu
  matmul/instances/q2_k_q3_k.cu
  matmul/instances/q4_k_to_q6_k.cu
  matmul/instances/q4_q5.cu
  matmul/instances/q8_f16.cu
  matmul/launches.cc
  matmul/loader.cc
  matmul/multiplier.cc
  matmul/plan.cc
  matmul/prepare.cu
  matmul/sort.cu
  mixture/kernels.cu
  mixture/mixture.cc
  cuda_backend.cc
  paths.cc
  rows_kernels.cu
  runtime/gpu.cc
  runtime/graph_cache.cc
  runtime/stream.cc
  sampling/choice_kernels.cu
  sampling/chooser.cc
  self_test/exercises.cc
  self_test/self_test.cc
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY WEFT_CUDA_SOURCES ${sources})

if(WEFT_HAS_CUDA)
  # With the static runtime, the program starts on a host that has no driver.
  weft_library(weft_cuda SOURCES ${sources} PUBLIC weft_kernels CUDA::cudart_static)
  target_compile_definitions(weft_cuda PUBLIC WEFT_PRIMITIVES_HEADER="kernels/cuda/device/ptx.h")
endif()
