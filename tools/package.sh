#!/usr/bin/env bash
# Builds Weft, and leaves a .deb and a relocatable tarball in build/packages/.
#
# usage: tools/package.sh [CMAKE_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

install_packages dpkg-dev file
build release -DWEFT_BUILD_TESTS=OFF -DWEFT_CUDA_ARCHITECTURES=release "$@"
cpack --config build/CPackConfig.cmake >&2
ls build/packages/weft*
