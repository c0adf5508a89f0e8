# Every build compiles the targets. One with WEFT_FUZZ also links them to libFuzzer.
add_library(weft_fuzz_targets OBJECT
  api_request.cc gguf.cc job_input.cc main.cc schema.cc step_plan.cc template.cc tokenizer.cc)
target_link_libraries(weft_fuzz_targets PUBLIC weft_http weft_kernels weft_stage)

if(WEFT_FUZZ)
  add_executable(weft_fuzz)
  target_link_libraries(weft_fuzz PRIVATE weft_fuzz_targets)
  target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_compile_options(weft_fuzz_targets PRIVATE -O0)
endif()
