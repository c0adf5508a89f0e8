add_subdirectory(models)

set(slurm_body ${PROJECT_SOURCE_DIR}/deploy/slurm/allocation.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${slurm_body})
file(READ ${slurm_body} slurm_body)
configure_file(slurm_body.cc.in slurm_body.cc @ONLY)

# All of the program but its GPUs.
add_library(weft_program OBJECT
  certificates.cc
  cluster_flags.cc
  commands/bench.cc
  commands/certs.cc
  commands/chat.cc
  commands/drain.cc
  commands/inspect.cc
  commands/job.cc
  commands/job_run.cc
  commands/node.cc
  commands/perplexity.cc
  commands/plan.cc
  commands/quantize.cc
  commands/run.cc
  commands/serve.cc
  commands/slurm.cc
  commands/status.cc
  commands/tokenize.cc
  commands/worker.cc
  device_list.cc
  draft.cc
  flags.cc
  io.cc
  job_files.cc
  job_report.cc
  job_state.cc
  kept_plan.cc
  local_cluster.cc
  local_workers.cc
  main.cc
  plan_file.cc
  reply.cc
  report.cc
  security_flags.cc
  signals.cc
  slurm_script.cc
  stopwatch.cc
  subprocess.cc
  target.cc
  ${CMAKE_CURRENT_BINARY_DIR}/slurm_body.cc)
target_link_libraries(weft_program PUBLIC
  weft_client weft_coordinator weft_jobs weft_models weft_worker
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
