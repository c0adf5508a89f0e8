weft_library(weft_chat
  SOURCES
    call_reader.cc
    conversation.cc
    dialect.cc
    reply_grammar.cc
    reply_parser.cc
    reply_syntax.cc
  PUBLIC weft_grammar weft_proto absl::strings
  PRIVATE PkgConfig::xxhash)
