add_subdirectory(gguf)
add_subdirectory(checkpoint)
add_subdirectory(hub)

weft_library(weft_spec
  SOURCES
    arch/decoder.cc
    arch/llama.cc
    arch/qwen2.cc
    arch/qwen3.cc
    arch/spec_reader.cc
    footprint.cc
    rope.cc
    spec.cc
  PUBLIC weft_gguf)
