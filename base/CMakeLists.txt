weft_library(weft_base
  SOURCES
    atomic_file.cc
    host.cc
    log.cc
    mapped_file.cc
    progress.cc
    status.cc
    tensor_type.cc
    thread_pool.cc
    trace.cc
    units.cc
  PUBLIC absl::function_ref absl::status absl::statusor absl::time fmt::fmt Threads::Threads
  PRIVATE absl::cord absl::strings spdlog::spdlog)
