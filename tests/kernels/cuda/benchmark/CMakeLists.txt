# tools/gpu_check.sh runs these. The emulated one only shows that the benchmark works.
set(sources attention.cc bench.cc experts.cc main.cc mixers.cc products.cc sampling.cc)

weft_emulated_kernels(cuda_emulated_benchmark_kernels SOURCES read_kernel.cu OPTIONS -O1)
add_executable(cuda_emulated_benchmark ${sources} $<TARGET_OBJECTS:cuda_emulated_benchmark_kernels>)
target_link_libraries(cuda_emulated_benchmark PRIVATE weft_cuda_emulated)
target_compile_options(cuda_emulated_benchmark PRIVATE -O0)

if(WEFT_HAS_CUDA)
  add_executable(cuda_benchmark ${sources} read_kernel.cu)
  target_link_libraries(cuda_benchmark PRIVATE weft_cuda)
  target_compile_options(cuda_benchmark PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
endif()
