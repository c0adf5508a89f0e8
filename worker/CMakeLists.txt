weft_library(weft_stage
  SOURCES
    stage/blocks.cc
    stage/head.cc
    stage/log_probabilities.cc
    stage/sampler.cc
    stage/slots.cc
    stage/stage.cc
    stage/weight_loader.cc
  PUBLIC weft_proto weft_quant weft_spec
  PRIVATE PkgConfig::xxhash)

weft_library(weft_worker
  SOURCES
    checked_model.cc
    link/grpc_link.cc
    shard_runner.cc
    worker.cc
  PUBLIC weft_rpc weft_stage)
