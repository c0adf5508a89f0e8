# shellcheck shell=bash disable=SC2034,SC2154
# The parts of tools/gpu_check.sh, which runs each in a shell of its own with `set -euo pipefail`.
# A part passes by returning 0. What it prints goes to the log.
#
# The script exports: programs (a build folder, or a bundle, which is laid out like one), scratch
# (an empty folder), gpus (their number), emulated (1 or empty), log, and first_line (where the
# part's output starts in the log).

# Name, seconds and command. The seconds add up to less than eight minutes, and those that a part
# leaves go to the next. A fault ends all of a process's kernels, so each family has its own part.
readonly parts=(
  "primitives      10 device_tests primitive_suites"
  "attention       15 device_tests attention_suites"
  "matmul          20 device_tests matmul_suites"
  "experts         10 device_tests expert_suites"
  "kernels         10 device_tests kernel_suites"
  "models          20 device_tests model_suites"
  "memcheck        40 sanitize memcheck memcheck_suites"
  "racecheck       35 sanitize racecheck racecheck_suites"
  "nccl-links      60 link_tests"
  "split-grpc      20 split_equals_whole layers grpc"
  "split-nccl      30 split_equals_whole layers nccl"
  "experts-grpc    20 split_equals_whole experts grpc"
  "experts-nccl    25 split_equals_whole experts nccl"
  "experts-host    20 host_equals_device"
  "bench-products  20 kernel_benchmark products"
  "bench-experts   10 kernel_benchmark experts"
  "bench-attention 10 kernel_benchmark attention"
  "bench-mixers     4 kernel_benchmark mixers"
  "bench-sampling  10 kernel_benchmark sampling"
  "bench-q4_0      35 model_benchmark Q4_0"
  "bench-q4_k_m    35 model_benchmark Q4_K_M"
)

# Filters of cuda_device_test. A suite that is in no other is among the kernels.
readonly primitive_suites='Primitives.*:Recording.*:Runtime.*'
readonly attention_suites='CudaAttention*'
readonly matmul_suites='*CudaMatMul*:*Cublas*'
readonly expert_suites='CudaExperts*'
readonly model_suites='Backend*:Model*'
readonly kernel_suites="*-$primitive_suites:$attention_suites:$matmul_suites:$expert_suites:\
$model_suites"
readonly memcheck_suites="Backend*:Chooser*:CudaAttention*:CudaExpertsTest*:CudaExpertsMixture*:\
CudaMatMul*:*/CudaMatMul*/Q4*:*/CudaMatMul*/IQ2_S:Contract*:CudaForks*:CudaQuantizedCache*"
readonly racecheck_suites="Chooser*.Ties*:CudaAttention*.HoldsForEveryForm*:CudaExperts*.*Uneven*:\
CudaExperts*.Routes*:*/CudaMatMulKernels*/Q4_K:Contract*.MatchTheReference:ContractDeltaNet.Match*"

readonly not_run_status=77

# ---- What a part can say ----

# Goes beside the part's outcome in the table.
remark() { echo "$1" >"$scratch/remark"; }

not_run() {
  remark "$1"
  exit "$not_run_status"
}

fail() {
  remark "$1"
  exit 1
}

# figure NAME RESULT [TARGET]
figure() { printf '%s\t%s\t%s\n' "$1" "$2" "${3:-}" >>"$scratch/figures"; }

# use VARIABLE PROGRAM EMULATED_PROGRAM sets the variable to the path of the one that applies.
use() {
  local path=$programs/$2
  [[ -z $emulated ]] || path=$programs/$3
  [[ -x $path ]] || not_run "there is no $path"
  printf -v "$1" %s "$path"
}

# ---- Tests ----

# Runs a GoogleTest program, of which at least one test must pass.
count_tests() {
  local output
  "$@" 2>&1 | tee "$scratch/tests"
  output=$(<"$scratch/tests")
  [[ $output =~ \[\ \ PASSED\ \ \]\ ([1-9][0-9]*) ]] || not_run "no test ran"
  local summary="${BASH_REMATCH[1]} tests"
  [[ ! $output =~ \[\ \ SKIPPED\ \]\ ([0-9]+)\ test ]] || summary+=", ${BASH_REMATCH[1]} skipped"
  remark "$summary"
}

# device_tests FILTER_VARIABLE
device_tests() {
  use tests tests/kernels/cuda/cuda_device_test tests/kernels/cuda/cuda_emulated_test
  count_tests "$tests" --gtest_filter="${!1}"
}

# sanitize TOOL FILTER_VARIABLE
sanitize() {
  [[ -z $emulated ]] || not_run "it needs a GPU"
  command -v compute-sanitizer || not_run "compute-sanitizer was not found"
  use tests tests/kernels/cuda/cuda_device_test
  # Some tests provoke errors in the runtime's calls.
  count_tests compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no \
    "$tests" --gtest_filter="${!2}"
}

link_tests() {
  use tests tests/worker/link/{nccl_,}link_test
  count_tests "$tests"
}

# ---- A model over several processes ----

# Workers pass a self-test by giving up the Hopper kernels, and this check must not.
expect_first_choice() {
  local said
  said=$(tail -n "+$first_line" "$log")
  [[ $said != *"takes its place"* ]] || fail "a worker's self-test rejected a Hopper kernel"
  [[ ! $said =~ [A-Za-z]+\ matmul,\ [A-Za-z]+\ attention ]] || remark "${1:+$1; }${BASH_REMATCH[0]}"
}

# serve MODEL FLAG... starts a coordinator, and sets `server` and `address`.
serve() {
  rm -f "$scratch/address"
  "$weft" serve --model "$@" --ctx 512 --kv-tokens 1024 --grpc 127.0.0.1:0 \
    --address-file "$scratch/address" &
  server=$!
  until [[ -f $scratch/address ]]; do pause_while_alive "$server"; done
  [[ $(<"$scratch/address") =~ [0-9.]+:[0-9]+ ]]
  address=${BASH_REMATCH[0]}
}

pause_while_alive() {
  local process
  for process; do kill -0 "$process" || fail "a coordinator or worker exited"; done
  sleep 0.1
}

# record_answers FILE PROCESS... asks the server once it is ready, and then stops it. A perplexity
# has every digit of a prompt's log-probabilities, and a reply is decoded through graphs.
record_answers() {
  until [[ $("$weft" status --server "$address" --json) == *STATE_SERVING* ]]; do
    pause_while_alive "${@:2}"
  done
  local window=512 reply=64
  [[ -z $emulated ]] || window=24 reply=6
  seq 400 >"$scratch/text"
  {
    "$weft" perplexity --server "$address" --file "$scratch/text" --ctx $window --chunks 1 --json
    "$weft" run --server "$address" --raw --ignore-eos -n $reply --temperature 1 --seed 1 "1 2 3"
  } | tee "$1"
  kill "${@:2}"
  wait "${@:2}"
}

# record_whole SHAPE EMULATED_SHAPE writes a random model, sets `model`, and asks one worker.
record_whole() {
  use weft weft tests/weft_emulated
  use writer tests/tools/write_random_model tests/tools/write_random_model
  model=$scratch/model.gguf
  [[ -z $emulated ]] || shift
  "$writer" "$1" Q4_K_M "$model"
  serve "$model" --device cuda --local-workers 1
  record_answers "$scratch/whole" "$server"
}

# expect_whole WHO PROCESS...
expect_whole() {
  record_answers "$scratch/other" "${@:2}"
  [[ $(sha256sum <"$scratch/whole") == "$(sha256sum <"$scratch/other")" ]] ||
    fail "$1 answer differently from one worker"
  expect_first_choice "$1 answer as one worker does"
}

# split_equals_whole SPLIT LINK
split_equals_whole() {
  # Three stages, so that one has two communicators. An owner has two with one expert worker.
  local count=3 workers=() i
  if [[ $1 == experts ]]; then
    count=2
    record_whole moe tiny-moe
  else
    record_whole 1b tiny
  fi

  if [[ $2 == nccl ]] && ((gpus < count)); then
    # NCCL refuses two ranks on one card, unless they seem to be on different hosts.
    serve "$model" --split "$1" --link nccl --local-workers 0 --expect-workers $count
    for ((i = 0; i < count; i++)); do
      NCCL_HOSTID=host-$i NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket \
        "$weft" worker --join "$address" --device cuda:$((i % gpus)) --memory 1536MiB &
      workers+=($!)
    done
  else
    serve "$model" --split "$1" --link "$2" --device cuda --local-workers $count
  fi
  expect_whole "$count workers" "${workers[@]}" "$server"
}

host_equals_device() {
  record_whole moe tiny-moe
  local layers=24 experts=32
  [[ -z $emulated ]] || layers=7 experts=7
  printf '{"workers": [{"layers": %d, "expert_shares": [{"count": %d, "on_host": %d}]}]}' \
    $layers $experts $((experts / 2)) >"$scratch/plan"
  serve "$model" --device cuda --local-workers 1 --plan "$scratch/plan" --host-experts gpu
  expect_whole "experts on the host" "$server"
}

# ---- Benchmarks ----

# kernel_benchmark SECTION
kernel_benchmark() {
  use benchmark tests/kernels/cuda/benchmark/cuda_{,emulated_}benchmark
  "$benchmark" "$1" ${emulated:+--small} >>"$scratch/figures"
}

# model_benchmark TYPE
model_benchmark() {
  use weft weft tests/weft_emulated
  local flags=(--shape 7b -p 512 -n 128) rates
  local row='"test": "([^"]+)", "tokens_per_second": ([0-9]+)'
  [[ -z $emulated ]] || flags=(--shape tiny -p 8 -n 2 -r 1 --ctx 64)
  local -A targets=([pp512]=30000 [tg128]=520)
  [[ $1 == Q4_0 ]] || targets=([pp512]="85% of Q4_0" [tg128]="85% of Q4_0")
  # On a card the pool takes all the memory that a plan may, which tests what is left for the driver.
  rates=$(TMPDIR=$scratch "$weft" bench "${flags[@]}" --type "$1" --device cuda \
    --local-workers 1 --json)
  expect_first_choice
  [[ $rates =~ $row ]] || fail "weft bench printed no rate"
  while [[ $rates =~ $row ]]; do
    figure "${flags[1]} $1 ${BASH_REMATCH[1]}, tokens/s" \
      "${emulated:+emulated, means nothing: }${BASH_REMATCH[2]}" "${targets[${BASH_REMATCH[1]}]:-}"
    rates=${rates#*"${BASH_REMATCH[0]}"}
  done
}
