weft_library(weft_gguf
  SOURCES
    header.cc
    metadata.cc
    model_file.cc
    shards.cc
    writer.cc
  PUBLIC weft_base
  PRIVATE absl::strings PkgConfig::xxhash)
