add_subdirectory(gguf)
add_subdirectory(checkpoint)
add_subdirectory(hub)

weft_library(weft_spec
  SOURCES
    arch/attention.cc
    arch/decoder.cc
    arch/deepseek2.cc
    arch/feed_forward.cc
    arch/gemma.cc
    arch/glm4_moe.cc
    arch/gpt_oss.cc
    arch/granite.cc
    arch/llama.cc
    arch/olmoe.cc
    arch/phi3.cc
    arch/qwen2.cc
    arch/qwen2_moe.cc
    arch/qwen3.cc
    arch/qwen3_moe.cc
    arch/qwen3_next.cc
    arch/spec_reader.cc
    footprint/cache.cc
    footprint/limits.cc
    footprint/scratch.cc
    footprint/weights.cc
    footprint/workspace.cc
    rope.cc
    spec.cc
    tensor_list.cc
    tensor_spec.cc
  PUBLIC weft_gguf
  PRIVATE absl::strings)
