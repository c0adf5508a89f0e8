# Everything that building Weft needs, for a host on which you are not root. docs/installing.md has
# the commands.
name: weft
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cmake >=3.25
  - cxx-compiler
  - ninja
  - pkg-config
  - cli11
  - fmt
  - libabseil
  - libboost-devel
  - libcurl
  - libgrpc
  - libprotobuf
  - libsqlite
  - libutf8proc
  - nlohmann_json
  - openssl
  - pcre2
  - prometheus-cpp
  - spdlog >=1.15
  - xxhash
  - zlib
