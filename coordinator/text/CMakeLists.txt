weft_library(weft_text
  SOURCES
    added_tokens.cc
    byte_level_bpe.cc
    chat_format.cc
    output_text.cc
    pair_merger.cc
    pre_tokenizer.cc
    sentence_piece.cc
    tokenizer.cc
    utf8.cc
    vocabulary.cc
  PUBLIC weft_base weft_gguf absl::flat_hash_map
  PRIVATE absl::strings nlohmann_json::nlohmann_json PkgConfig::pcre2 PkgConfig::utf8proc)

add_subdirectory(jinja)
