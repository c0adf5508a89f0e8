add_subdirectory(models)

# All of the program but its GPUs.
add_library(weft_program OBJECT
  certificates.cc
  cluster_flags.cc
  commands/bench.cc
  commands/certs.cc
  commands/chat.cc
  commands/drain.cc
  commands/inspect.cc
  commands/perplexity.cc
  commands/plan.cc
  commands/quantize.cc
  commands/run.cc
  commands/serve.cc
  commands/status.cc
  commands/tokenize.cc
  commands/worker.cc
  device_list.cc
  flags.cc
  io.cc
  kept_plan.cc
  local_cluster.cc
  local_workers.cc
  main.cc
  plan_file.cc
  reply.cc
  report.cc
  security_flags.cc
  signals.cc
  stopwatch.cc
  target.cc)
target_link_libraries(weft_program PUBLIC
  weft_client weft_coordinator weft_models weft_worker
  absl::strings absl::synchronization CLI11::CLI11 nlohmann_json::nlohmann_json
  OpenSSL::Crypto PkgConfig::xxhash)
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

add_executable(weft)
if(WEFT_HAS_CUDA)
  target_link_libraries(weft PRIVATE weft_program weft_cuda_device weft_cuda)
else()
  target_link_libraries(weft PRIVATE weft_program weft_no_cuda_device)
endif()
set_target_properties(weft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
