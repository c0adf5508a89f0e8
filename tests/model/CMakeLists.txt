weft_test(model_files_test
  SOURCES checkpoint_test.cc gguf_test.cc hub_test.cc sharded_writer_test.cc
  LIBRARIES weft_checkpoint weft_gguf weft_hub)
