# For pip's build of llama-cpp-python, which forces llama.cpp's "common" library on. The tests do
# not use that, and it takes two fifths of the time. A plain variable hides the cached one.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
