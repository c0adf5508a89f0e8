#!/usr/bin/env bash
# Builds Weft, downloads a small model and streams its answer from two worker processes.
#
# usage: tools/quickstart.sh [QUESTION]
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

question=${1:-Why is the sky blue? Answer in two sentences.}
build release -DWEFT_BUILD_TESTS=OFF
printf '\nQuestion: %s\n' "$question" >&2
exec build/weft run -m hf:HuggingFaceTB/SmolLM2-360M-Instruct --local-workers 2 \
  --temperature 0 -n 256 -- "$question"
