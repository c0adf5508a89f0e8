add_subdirectory(placement)
add_subdirectory(text)
add_subdirectory(grammar)
add_subdirectory(chat)
add_subdirectory(reply)

weft_library(weft_engine
  SOURCES
    cluster/cluster.cc
    cluster/membership.cc
    cluster/pipeline.cc
    cluster/selection.cc
    cluster/succession.cc
    cluster/survey.cc
    engine.cc
    schedule/ngrams.cc
    schedule/page_pool.cc
    schedule/roster.cc
    schedule/scheduler.cc
    schedule/sequence.cc
    schedule/speculation.cc
    schedule/trail.cc
  PUBLIC weft_placement weft_proto weft_spec weft_text
  PRIVATE PkgConfig::xxhash)

weft_library(weft_generator
  SOURCES
    access.cc
    gate.cc
    generator.cc
    metrics.cc
    request_checks.cc
    request_reader.cc
    served_model.cc
    served_weights.cc
    timeline.cc
  PUBLIC weft_engine weft_reply
  PRIVATE absl::strings OpenSSL::Crypto PkgConfig::prometheus PkgConfig::xxhash)

add_subdirectory(api/openai)
add_subdirectory(jobs)
add_subdirectory(api/http)

weft_library(weft_coordinator
  SOURCES api/grpc_jobs.cc api/grpc_services.cc api/relay.cc coordinator.cc
  PUBLIC weft_generator weft_rpc
  PRIVATE weft_http gRPC::grpc++_reflection)
