weft_library(weft_grammar
  SOURCES
    automaton.cc
    constraint.cc
    grammar.cc
    json_grammar.cc
    json_schema.cc
    number_range.cc
    string_formats.cc
    token_trie.cc
  PUBLIC weft_text absl::flat_hash_map
  PRIVATE absl::flat_hash_set absl::int128)
