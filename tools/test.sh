#!/usr/bin/env bash
# Builds Weft and runs every test. Those that compare with public test files look for them in
# $WEFT_CONFORMANCE_DIR, and report themselves skipped without it.
#
# usage: tools/test.sh [release|asan|tsan] [CMAKE_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

preset=${1:-release}
install_packages chromium dpkg-dev file fonts-dejavu-core iproute2 openssl "${test_packages[@]}"
[[ $(uname -m) != x86_64 ]] || install_packages g++-aarch64-linux-gnu libsimde-dev qemu-user
build "$preset" -DWEFT_BUILD_TESTS=ON "${@:2}"
use_python tests/requirements.txt

selection=()
if [[ $preset != release ]]; then
  export WEFT_BUILD_DIR="$PWD/build-$preset"
  export LSAN_OPTIONS="suppressions=$PWD/tests/support/lsan_suppressions.txt:print_suppressions=0"
  export TSAN_OPTIONS="suppressions=$PWD/tests/support/tsan_suppressions.txt"
  selection=(-m "not unsanitized")
fi
ctest --preset "$preset" --parallel "$(nproc)"
pytest "${selection[@]}"
