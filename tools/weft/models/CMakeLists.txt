weft_library(weft_models
  SOURCES
    conversion_cache.cc
    convert.cc
    importance.cc
    mix.cc
    model_input.cc
    random_model.cc
    random_weights.cc
    resolve.cc
  PUBLIC weft_gguf weft_spec
  PRIVATE weft_checkpoint weft_hub weft_quant absl::strings PkgConfig::xxhash)
