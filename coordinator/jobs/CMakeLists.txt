weft_library(weft_jobs
  SOURCES database.cc input.cc jobs.cc lines.cc result_row.cc runner.cc store.cc
    store_files.cc store_jobs.cc
  PUBLIC weft_generator weft_openai
  PRIVATE absl::strings PkgConfig::sqlite PkgConfig::xxhash)
