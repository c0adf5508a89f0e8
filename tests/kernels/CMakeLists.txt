weft_test(kernels_test
  SOURCES
    attention_test.cc choice_test.cc cpu_backend_test.cc experts_test.cc family_test.cc
    matmul_test.cc routing_test.cc rows_test.cc
  LIBRARIES weft_kernels)

# An inline function that was compiled with AVX2 could be the copy that the linker keeps.
# Sanitized builds inline less, and run only where they were built.
if(TARGET weft_simd_avx2 AND NOT WEFT_SANITIZE)
  add_test(NAME avx2_symbols_test
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh ${CMAKE_NM} weft::cpu::avx2::
            $<TARGET_OBJECTS:weft_simd_avx2>
    COMMAND_EXPAND_LISTS)
endif()

add_executable(codec_filter codec_filter.cc)
target_link_libraries(codec_filter PRIVATE weft_quant)

add_executable(kernels_benchmark kernels_benchmark.cc)
target_link_libraries(kernels_benchmark PRIVATE weft_kernels benchmark::benchmark)

add_subdirectory(cuda)
