# The instruction sets that this processor may lack: AVX-512 over SIMDe, and NEON under QEMU.
add_executable(kernel_digests kernel_digests.cc)
target_link_libraries(kernel_digests PRIVATE weft_kernels)
if(NOT TARGET weft_simd_avx2 OR WEFT_SANITIZE)
  return()
endif()

get_target_property(simd weft_simd_portable SOURCES)
list(TRANSFORM simd PREPEND ${PROJECT_SOURCE_DIR}/kernels/)

find_path(WEFT_SIMDE simde/x86/avx512/dpbusd.h)
if(WEFT_SIMDE)
  add_library(simulated_avx512 OBJECT ${simd})
  target_link_libraries(simulated_avx512 PRIVATE weft_quant)
  target_include_directories(simulated_avx512 SYSTEM PRIVATE ${WEFT_SIMDE})
  target_compile_options(simulated_avx512 PRIVATE -mavx2 -mfma -mf16c -Wno-psabi)
  target_compile_definitions(simulated_avx512 PRIVATE WEFT_ROLLED_LOOPS
    WEFT_ISA=simulated_avx512 WEFT_ISA_HEADER="tests/kernels/sets/simulated_avx512.h")
  target_link_libraries(kernel_digests PRIVATE simulated_avx512)
  target_compile_definitions(kernel_digests PRIVATE WEFT_SIMULATES_AVX512)
endif()

find_program(WEFT_ARM_COMPILER aarch64-linux-gnu-g++)
if(NOT WEFT_ARM_COMPILER)
  return()
endif()

# arm_object(NAME SOURCES file... FLAGS flag...) compiles the files as one, and adds to arm_objects.
function(arm_object name)
  cmake_parse_arguments(ARG "" "" "SOURCES;FLAGS" ${ARGN})
  list(TRANSFORM ARG_SOURCES REPLACE ".+" "#include \"\\0\"\n")
  string(CONCAT content ${ARG_SOURCES})
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "${content}")
  add_custom_command(OUTPUT ${name}.o DEPFILE ${name}.d VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${WEFT_ARM_COMPILER} -std=c++20 -O2 -ffp-contract=off
            -ffunction-sections -Wno-psabi -I${PROJECT_SOURCE_DIR} ${ARG_FLAGS}
            -MD -MF ${name}.d -c ${name}.cc -o ${name}.o)
  set(arm_objects ${arm_objects} ${name}.o PARENT_SCOPE)
endfunction()

arm_object(arm_neon SOURCES ${simd} FLAGS -march=armv8.2-a+dotprod
  -DWEFT_ISA=neon "-DWEFT_ISA_HEADER=\"kernels/cpu/simd/vector_neon.h\"")
arm_object(arm_portable SOURCES ${simd} FLAGS -DWEFT_ROLLED_LOOPS
  -DWEFT_ISA=portable "-DWEFT_ISA_HEADER=\"kernels/cpu/simd/vector_portable.h\"")
# The linker drops the functions that would need Abseil's libraries.
arm_object(arm_digests FLAGS -DFMT_HEADER_ONLY SOURCES
  base/status.cc base/tensor_type.cc kernels/cpu/grid_panel.cc kernels/cpu/instruction_set.cc
  kernels/cpu/quantized_tile.cc kernels/quant/codec.cc kernels/quant/k_search.cc
  tests/kernels/sets/kernel_digests.cc)
add_custom_command(OUTPUT kernel_digests_arm DEPENDS ${arm_objects} VERBATIM
  COMMAND ${WEFT_ARM_COMPILER} -static -Wl,--gc-sections ${arm_objects} -o kernel_digests_arm)
add_custom_target(cross_compiled_digests ALL DEPENDS kernel_digests_arm)
