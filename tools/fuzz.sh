#!/usr/bin/env bash
# Runs libFuzzer on the parsers, under ASan and UBSan, with a target on each core. What it has
# learnt, its logs and any input that fails stay in build-fuzz/corpus/.
#
# usage: tools/fuzz.sh [SECONDS_FOR_EACH [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || targets=(api_request gguf job_input schema step_plan template tokenizer)

install_packages clang-14 libclang-rt-14-dev "${test_packages[@]}"
build fuzz
use_python tests/requirements.txt
python -m tests.fuzz.seeds build-fuzz/corpus

fuzz() {
  local outcome=0
  WEFT_FUZZ_MODEL=model.gguf WEFT_FUZZ_TARGET=$2 ../tests/fuzz/weft_fuzz "$2" -dict="$2.dict" \
    -max_total_time="$1" -timeout=60 -artifact_prefix="$2-" >"$2.log" 2>&1 || outcome=$?
  echo "$2: $(tail -n 1 "$2.log")"
  return "$outcome"
}
export -f fuzz
cd build-fuzz/corpus
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$(nproc)" bash -c 'fuzz "$@"' - "$seconds"
