# Compiled once, for the programs of all back ends.
add_library(contract_cases OBJECT
  contract/attention_test.cc contract/delta_net_test.cc contract/elementwise_test.cc
  contract/products_test.cc contract/routing_test.cc)
target_link_libraries(contract_cases PUBLIC weft_kernels weft_test_support)
target_compile_options(contract_cases PRIVATE -O1)

weft_test(kernels_test
  SOURCES
    attention_test.cc choice_test.cc contract_subject.cc cpu_backend_test.cc experts_test.cc
    family_test.cc matmul_test.cc routing_test.cc rows_test.cc
  LIBRARIES contract_cases weft_kernels)

# An inline function that was compiled with AVX2 could be the copy that the linker keeps.
# Sanitized builds inline less, and run only where they were built.
foreach(set avx2 avx_vnni avx512_bw avx512 neon)
  if(TARGET weft_simd_${set} AND NOT WEFT_SANITIZE)
    add_test(NAME ${set}_symbols_test
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.sh ${CMAKE_NM} weft::cpu::${set}::
              $<TARGET_OBJECTS:weft_simd_${set}>
      COMMAND_EXPAND_LISTS)
  endif()
endforeach()

add_executable(codec_filter codec_filter.cc)
target_link_libraries(codec_filter PRIVATE weft_quant)

add_executable(kernels_benchmark kernels_benchmark.cc)
target_link_libraries(kernels_benchmark PRIVATE weft_kernels benchmark::benchmark)
foreach(set avx2 avx_vnni avx512_bw avx512 neon)
  if(TARGET weft_simd_${set})
    add_library(ceilings_${set} OBJECT ceilings.cc)
    target_link_libraries(ceilings_${set} PRIVATE weft_base)
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS)
      set_property(TARGET ceilings_${set}
                   PROPERTY ${property} $<TARGET_PROPERTY:weft_simd_${set},${property}>)
    endforeach()
    target_link_libraries(kernels_benchmark PRIVATE ceilings_${set})
  endif()
endforeach()

add_subdirectory(cuda)
add_subdirectory(sets)
