weft_library(weft_quant SOURCES quant/codec.cc quant/k_search.cc PUBLIC weft_base)
# The formats are plain loops, left to the vectorizer.
target_compile_options(weft_quant PRIVATE -O3 -fno-trapping-math)

weft_library(weft_kernels
  SOURCES
    cpu/attention.cc
    cpu/cpu_backend.cc
    cpu/delta_net.cc
    cpu/expert_multiplier.cc
    cpu/grid_panel.cc
    cpu/instruction_set.cc
    cpu/matmul.cc
    cpu/memory.cc
    cpu/pass_storage.cc
    cpu/quantized_tile.cc
    cpu/routing.cc
    host/chooser.cc
    host/host_backend.cc
    reference/delta_net.cc
    reference/reference_backend.cc
    reference/routing.cc
  PUBLIC weft_base weft_quant)

# weft_instruction_set(NAME flag...) compiles cpu/simd/ over cpu/simd/vector_NAME.h.
function(weft_instruction_set name)
  add_library(weft_simd_${name} OBJECT
    cpu/simd/delta_rule.cc
    cpu/simd/flash_attention.cc
    cpu/simd/kernels.cc
    cpu/simd/logits.cc
    cpu/simd/panels.cc
    cpu/simd/rows.cc)
  target_link_libraries(weft_simd_${name} PRIVATE weft_quant)
  target_compile_definitions(weft_simd_${name} PRIVATE
    WEFT_ISA=${name} WEFT_ISA_HEADER="kernels/cpu/simd/vector_${name}.h")
  if(WEFT_SANITIZE OR name STREQUAL portable)
    target_compile_definitions(weft_simd_${name} PRIVATE WEFT_ROLLED_LOOPS)
  endif()
  # Optimized in every build type: cpu/simd/vector.h says why shared functions must be inlined.
  target_compile_options(weft_simd_${name} PRIVATE -O2 ${ARGN})
  target_sources(weft_kernels PRIVATE $<TARGET_OBJECTS:weft_simd_${name}>)
endfunction()

# Its loops are left to the vectorizer.
set_source_files_properties(cpu/simd/logits.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math")

# No vector crosses from one instruction set to another, so their calling conventions may differ.
weft_instruction_set(portable -Wno-psabi)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  weft_instruction_set(avx2 ${avx2} -mtune=haswell)
  weft_instruction_set(avx_vnni ${avx2} -mavxvnni -mtune=haswell)
  set(avx512 ${avx2} -mavx512bw -mavx512dq -mavx512vl)
  weft_instruction_set(avx512_bw ${avx512} -mtune=haswell)
  weft_instruction_set(avx512 ${avx512} -mavx512vnni -mtune=haswell)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  weft_instruction_set(neon -march=armv8.2-a+dotprod)
endif()

add_subdirectory(cuda)
