weft_library(weft_reply
  SOURCES beam_search.cc choice_writer.cc parts.cc prompt_text.cc reply.cc
  PUBLIC weft_chat)
