# shellcheck shell=bash
# Functions for the scripts beside this file, which source it from the root of the checkout.

readonly build_packages=(
  ca-certificates ccache cmake g++ ninja-build pkg-config
  libabsl-dev libboost-dev libcli11-dev libcurl4-openssl-dev libfmt-dev libgrpc++-dev libgrpc-dev
  libpcre2-dev libprotobuf-dev libspdlog-dev libsqlite3-dev libssl-dev libutf8proc-dev
  libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
)
readonly test_packages=(libbenchmark-dev libboost-context-dev libgmock-dev libgtest-dev)
# What tools/gpu_check.sh runs, by its path in a build folder.
readonly gpu_programs=(
  weft tests/kernels/cuda/cuda_device_test tests/kernels/cuda/benchmark/cuda_benchmark
  tests/worker/link/nccl_link_test tests/tools/write_random_model
)
readonly venv="${XDG_CACHE_HOME:-$HOME/.cache}/weft-development/venv"

# Installs those of the given Debian packages that are missing. It never prompts.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Assuming the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo -n)
    if ! sudo -n true 2>/dev/null; then
      echo "Some packages are missing. Install them, then run this again:" >&2
      echo "  sudo apt-get install ${missing[*]}" >&2
      return 1
    fi
  fi
  echo "Installing: ${missing[*]}" >&2
  "${as_root[@]}" apt-get -qq update >&2 </dev/null
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install -y --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# build PRESET [CMAKE_ARGUMENT...]
build() {
  install_packages "${build_packages[@]}"
  cmake --preset "$@" --log-level=WARNING >&2
  cmake --build --preset "$1" --parallel "$(nproc)" >&2
}

# build_gpu_programs [CMAKE_ARGUMENT...]
build_gpu_programs() {
  install_packages "${build_packages[@]}" "${test_packages[@]}"
  cmake --preset release -DWEFT_BUILD_TESTS=ON "$@" --log-level=WARNING >&2
  if [[ ! -d build/kernels/cuda/CMakeFiles/weft_cuda.dir ]]; then
    echo "This needs nvcc, of CUDA 12 or newer." >&2
    return 1
  fi
  cmake --build --preset release --parallel "$(nproc)" --target "${gpu_programs[@]##*/}" >&2
}

# Puts an environment with the given requirements file's packages first on the PATH. It is kept
# outside the checkout, because compiling llama.cpp for it takes minutes.
use_python() {
  install_packages python3 python3-venv
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  echo "Checking the Python packages of $1" >&2
  CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE=$(printf %q "$PWD/tests/support/llama_cpp_options.cmake")" \
    "$venv/bin/pip" install --quiet --requirement "$1" >&2
  export PATH="$venv/bin:$PATH"
}
