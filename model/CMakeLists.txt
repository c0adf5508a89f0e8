add_subdirectory(gguf)
add_subdirectory(checkpoint)
add_subdirectory(hub)
