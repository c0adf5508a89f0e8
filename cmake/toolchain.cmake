# Language level, optimization, warnings and sanitizers for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# A target's files compile in batches, because parsing the headers of Protobuf, gRPC or GoogleTest
# costs the compiler and clang-tidy more than most files do. Their file-local names must therefore
# differ. Turn it off for quicker rebuilds of one file.
option(CMAKE_UNITY_BUILD "Compile each target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

find_program(WEFT_CCACHE ccache)
if(WEFT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, two checkouts share the cache entries of files that are not in batches.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${WEFT_CCACHE})
endif()

function(weft_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# Exactness: a multiply and an add are fused only where the source says so.
weft_cxx_options(-ffp-contract=off)

# Designated initializers leave out the fields whose defaults are right.
weft_cxx_options(-Wall -Wextra -Wno-missing-field-initializers)
if(WEFT_WARNINGS_AS_ERRORS)
  weft_cxx_options(-Werror)
endif()

if(WEFT_SANITIZE)
  weft_cxx_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -O1 -g1
                   -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()
if(WEFT_FUZZ)
  weft_cxx_options(-fsanitize=fuzzer-no-link)
endif()
