weft_library(weft_quant SOURCES quant/codec.cc PUBLIC weft_base)
# The formats are plain loops, left to the vectorizer.
target_compile_options(weft_quant PRIVATE -O3 -fno-trapping-math)

weft_library(weft_kernels
  SOURCES
    cpu/cpu_backend.cc
    reference/reference_backend.cc
  PUBLIC weft_base weft_quant)
