add_subdirectory(gguf)
add_subdirectory(checkpoint)
