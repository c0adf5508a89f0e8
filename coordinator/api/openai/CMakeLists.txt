weft_library(weft_openai
  SOURCES batches.cc chat_fields.cc fields.cc request.cc response.cc
  PUBLIC weft_proto weft_text
  PRIVATE absl::strings)
