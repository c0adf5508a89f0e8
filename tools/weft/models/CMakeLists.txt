weft_library(weft_models
  SOURCES
    convert.cc
    random_model.cc
    random_weights.cc
  PUBLIC weft_gguf
  PRIVATE weft_checkpoint weft_quant absl::strings)
