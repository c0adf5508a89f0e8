add_subdirectory(gguf)
