weft_library(weft_text
  SOURCES
    added_tokens.cc
    byte_level_bpe.cc
    chat_format.cc
    json.cc
    output_text.cc
    pair_merger.cc
    pre_tokenizer.cc
    sentence_piece.cc
    tokenizer.cc
    utf8.cc
    vocabulary.cc
  PUBLIC weft_base weft_gguf absl::flat_hash_map nlohmann_json::nlohmann_json
  PRIVATE absl::strings PkgConfig::pcre2 PkgConfig::utf8proc)

add_subdirectory(jinja)
