add_subdirectory(jinja)

weft_test(text_test
  SOURCES
    output_text_test.cc
    tokenizer_test.cc
  LIBRARIES weft_text absl::strings)
