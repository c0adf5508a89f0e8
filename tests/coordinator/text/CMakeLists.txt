weft_test(text_test
  SOURCES
    chat_format_test.cc
    jinja/template_test.cc
    output_text_test.cc
    tokenizer_test.cc
  LIBRARIES weft_text absl::strings)

# For tests/conformance/test_tokenizers.py and test_templates.py.
add_executable(text_probe text_probe.cc)
target_link_libraries(text_probe PRIVATE weft_text nlohmann_json::nlohmann_json)
target_compile_options(text_probe PRIVATE -O0)
