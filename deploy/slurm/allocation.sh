# shellcheck shell=bash disable=SC2154
# Runs a coordinator on the first node of an allocation, and `weft node` on each. `weft slurm` puts
# the #SBATCH lines before this, and these variables:
#
#   weft, command                             the program, and `serve` or `job run` with its files
#   coordinator_flags, node_flags
#   certs, key_file, address_file, state_dir  or empty, for ones in the job's own folder
#   most_requeues, keeps_serving

set -u
run=$PWD/weft-$SLURM_JOB_ID
host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
host=${host:-$(hostname)}
address_file=${address_file:-$run/address.json}
state_dir=${state_dir:-$run/state}

say() { echo "$(date '+%F %T') slurm: $*" >&2; }

# The CA and the key last as long as the job, so after a requeue clients need only the new address.
make_credentials() {
  umask 077
  mkdir -p "$run" || return
  if [[ -z $certs ]]; then
    rm -rf "$run/pki/node"
    "$weft" certs "$run/pki" node --alias "$host" "$(hostname)" >/dev/null || return
  fi
  if [[ -z $key_file && ! -s $run/key ]]; then
    od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n' >"$run/key"
  fi
}

# listening grpc|http
listening() { sed -E 's/.*"'"$1"'":"([^"]*)".*/\1/' "$address_file"; }
from_afar() { listening "$1" | sed -E "s/^(0\.0\.0\.0|\[::\]):/$host:/"; }

# ask COMMAND...
ask() { "$weft" "$@" --server "$(listening grpc)" --certs "$certs" 2>/dev/null; }

# One task holds all of a node's GPUs, so that its workers see each other's. CUDA_VISIBLE_DEVICES
# stays as Slurm sets it.
keep_workers_on() {
  local node=$1 coordinator_address try
  coordinator_address=$(from_afar grpc)
  # A host's own name may stand for loopback, where the other nodes could not reach its workers.
  [[ $node != "$SLURMD_NODENAME" ]] || coordinator_address=$(listening grpc)
  # Slurm would fill the end of the log with errors about a step that is no longer needed.
  trap 'kill -KILL $!; exit' HUP
  for try in {1..10}; do
    srun --nodes=1 --ntasks=1 --nodelist="$node" --overlap --cpu-bind=none --job-name=weft-node \
      ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
      "$weft" node --join "$coordinator_address" --name "$node" --certs "$certs" \
      "${node_flags[@]}" </dev/null &
    wait $! && return
    [[ ! -e $run/stopping ]] || return
    say "the workers on $node have failed ($try of 10)"
    sleep 1
  done
  # The first start would wait minutes for them.
  [[ -e $run/served ]] || kill -TERM "$coordinator"
}

announce() {
  until ask status --json | grep -q STATE_SERVING; do sleep 0.5; done
  touch "$run/served"
  local client=(--server "$(from_afar grpc)" --ca "$certs/ca.pem" --api-key-file "$key_file")
  {
    echo "gRPC:       $(from_afar grpc)"
    echo "OpenAI:     https://$(from_afar http)/v1"
    echo "CA:         $certs/ca.pem"
    echo "Key file:   $key_file"
    if [[ ${command[0]} == serve ]]; then
      echo "Try:       $(printf ' %q' "$weft" run "${client[@]}" -n 32 Hello)"
    else
      echo "Try:       $(printf ' %q' "$weft" job list "${client[@]}")"
    fi
  } | tee "$run/endpoint.new"
  mv "$run/endpoint.new" "$run/endpoint"
}

# Results are stored as they finish, so stopping in good order is all the checkpoint there is.
on_time_limit() {
  say "the time limit is near"
  if [[ ${command[0]} == job || $keeps_serving == true || -n $(ask job list --running) ]]; then
    has_more_to_do=true
  fi
  is_out_of_time=true
  kill -TERM "$coordinator"
}

# scancel, or pre-emption, after which Slurm itself decides whether to requeue.
on_term() {
  is_cancelled=true
  touch "$run/stopping"
}

on_exit() {
  local status=$?
  jobs -pr | xargs -r kill -HUP
  wait 2>/dev/null
  [[ $is_requeued == true ]] || say "ending with status $status"
}

(make_credentials) || exit 1
certs=${certs:-$run/pki/node}
key_file=${key_file:-$run/key}
rm -f "$address_file" "$run"/{endpoint,served,stopping}

has_more_to_do=false is_out_of_time=false is_cancelled=false is_requeued=false
"$weft" "${command[@]}" "${coordinator_flags[@]}" --local-workers 0 --state-dir "$state_dir" \
  --address-file "$address_file" --certs "$certs" --api-key-file "$key_file" &
coordinator=$!
trap on_time_limit USR1
trap on_term TERM
trap on_exit EXIT

while [[ ! -e $address_file && -d /proc/$coordinator ]]; do sleep 0.1; done
if [[ -d /proc/$coordinator ]]; then
  for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do keep_workers_on "$node" & done
  announce &
fi

# A signal ends a `wait` early.
while [[ -d /proc/$coordinator ]]; do wait "$coordinator"; done
wait "$coordinator"
status=$?
touch "$run/stopping"
rm -f "$run/endpoint"

# A job that exits with 1 would do so again.
if [[ $is_cancelled == true || (${command[0]} == job && $status -le 1) ]]; then
  exit "$status"
elif [[ $is_out_of_time == true ]]; then
  [[ $has_more_to_do == true ]] || exit "$status"
elif [[ ! -e $run/served ]]; then
  say "it never served"
  exit 1
elif ((status == 0)); then
  exit 0
fi
if ((${SLURM_RESTART_COUNT:-0} >= most_requeues)); then
  say "it has been requeued $most_requeues times: submit it again, with the state in $state_dir"
  exit 1
fi
say "requeueing"
is_requeued=true
scontrol requeue "$SLURM_JOB_ID"
