#include "worker/shard_runner.h"

#include <optional>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "worker/assignment.h"
#include "worker/experts/expert_server.h"
#include "worker/step_loop.h"
#include "worker/weights/assigned_tensors.h"

namespace weft {
namespace {

// Reading the tally waits for the device.
constexpr Duration kTallyInterval = std::chrono::seconds(1);

}  // namespace

// What belongs to the runner's thread.
struct ShardRunner::Shard {
  ShardOptions options;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Backend> host_backend;
  // An owner has the first two, and an expert worker the third.
  std::unique_ptr<Stage> stage;
  std::optional<ExpertClient> expert_client;
  std::unique_ptr<ExpertServer> expert_server;
};

ShardRunner::ShardRunner(internal::Assignment assignment, Device& device, CheckedModel& model,
                         Shelves& shelves, LinkFactory& links, std::string nccl_host, Report report)
    : assignment_(std::move(assignment)),
      timeout_(FromSeconds(assignment_.step_timeout_seconds())),
      device_(device),
      model_(model),
      shelves_(shelves),
      nccl_host_(std::move(nccl_host)),
      report_(std::move(report)),
      links_(assignment_, links),
      thread_(&ShardRunner::Main, this) {}

ShardRunner::~ShardRunner() {
  stopped_ = true;
  plans_.Close(CheckNotStopped());
  links_.Abort();
  thread_.join();
}

internal::Heartbeat ShardRunner::Heartbeat() {
  internal::Heartbeat heartbeat;
  heartbeat.set_epoch(assignment_.epoch());
  heartbeat.set_loaded_bytes(progress_.loaded_bytes);
  heartbeat.set_fetched_bytes(progress_.fetched_bytes);
  heartbeat.set_kept_bytes(progress_.kept_bytes);
  heartbeat.set_steps(progress_.steps);
  heartbeat.set_sent_bytes(progress_.sent_bytes);
  heartbeat.set_pages_read(progress_.pages_read);
  heartbeat.set_busy_seconds(progress_.busy_seconds);
  heartbeat.set_awaited_expert_worker(progress_.awaited_expert_worker);
  if (const auto tokens = *progress_.expert_tokens.Pop(kAtOnce)) {
    heartbeat.mutable_expert_tokens()->Assign(tokens->begin(), tokens->end());
  }
  return heartbeat;
}

absl::Status ShardRunner::CheckNotStopped() const {
  return stopped_ ? Cancelled("epoch {} is over", assignment_.epoch()) : absl::OkStatus();
}

void ShardRunner::Main() {
  Shard shard;
  const absl::Status status = Run(shard);
  if (!stopped_) ReportFault(status);
  // The links stay open until the epoch is over, or a neighbour might report their end first.
  while (plans_.Pop().ok()) continue;
  links_.Downgrade();
}

void ShardRunner::ReportFault(const absl::Status& cause) {
  LogDebug("{}", Message(cause));
  internal::WorkerMessage message;
  internal::Fault& fault = *message.mutable_fault();
  fault.set_epoch(assignment_.epoch());
  fault.set_phase(phase_);
  fault.set_message(Message(cause));
  links_.Blame(fault);
  report_(std::move(message));
}

absl::Status ShardRunner::Run(Shard& shard) {
  WEFT_ASSIGN_OR_RETURN(shard.options,
                        ReadAssignment(assignment_, model_.spec(), device_.facts().processor));
  WEFT_RETURN_IF_ERROR(links_.Check());
  WEFT_ASSIGN_OR_RETURN(shard.backend, device_.MakeBackend(assignment_.mul_mat_q()));
  WEFT_RETURN_IF_ERROR(ClearShelves(shard.options));
  internal::WorkerMessage message;
  message.mutable_loaded()->set_epoch(assignment_.epoch());
  WEFT_RETURN_IF_ERROR(UpgradeLinks(shard, *message.mutable_loaded()));

  const Time start = Clock::now();
  WEFT_RETURN_IF_ERROR(Load(shard));
  WEFT_RETURN_IF_ERROR(model_.Recheck());
  const LayerRange layers = shard.options.layers;
  LogInfo("loaded {}layers {}-{}: {} in {:.2f} s{}", shard.stage ? "" : "experts of ", layers.first,
          layers.end() - 1, FormatBytes(progress_.loaded_bytes - progress_.kept_bytes),
          ToSeconds(Clock::now() - start),
          progress_.kept_bytes > 0 ? ", and kept " + FormatBytes(progress_.kept_bytes) : "");
  report_(std::move(message));

  phase_ = internal::Fault::PHASE_RUNNING;
  return shard.stage ? RunSteps(shard) : ServeExperts(shard);
}

absl::Status ShardRunner::UpgradeLinks(Shard& shard, internal::Loaded& loaded) {
  const auto make = [&](Link& base, NcclLinkOptions options) {
    options.local_host = nccl_host_;
    return device_.MakeNcclLink(base, *shard.backend, options);
  };
  return links_.Upgrade(model_.spec(), shard.options, make, loaded);
}

// This comes before anything is allocated: there may not be memory for the old and the new.
absl::Status ShardRunner::ClearShelves(const ShardOptions& options) {
  if (!shelves_.device) {
    WEFT_ASSIGN_OR_RETURN(auto owner, device_.MakeBackend(assignment_.mul_mat_q()));
    shelves_.device.emplace(std::move(owner));
  }
  if (!shelves_.host && options.computes_on_host()) {
    WEFT_ASSIGN_OR_RETURN(auto owner, device_.MakeHostBackend(assignment_.mul_mat_q()));
    shelves_.host.emplace(std::move(owner));
  }
  const ShelfKeys keys = AssignedKeys(model_.spec(), options);
  if (shelves_.host) WEFT_RETURN_IF_ERROR(shelves_.host->KeepOnly(keys.host));
  return shelves_.device->KeepOnly(keys.device);
}

absl::Status ShardRunner::Load(Shard& shard) {
  const auto count_in = [this](std::atomic<int64_t>& total) {
    return [this, &total](int64_t bytes) {
      total += bytes;
      return CheckNotStopped();
    };
  };
  const LoadObservers observers = {count_in(progress_.fetched_bytes),
                                   count_in(progress_.loaded_bytes),
                                   count_in(progress_.kept_bytes)};
  WEFT_RETURN_IF_ERROR(
      model_.tensors().Gather(AssignedTensors(model_.spec(), shard.options), observers.fetched));
  WeightLoader loader(model_.tensors(), *shard.backend, observers, &*shelves_.device);
  ShardLoaders loaders = {loader};
  std::optional<WeightLoader> host_loader;
  if (shard.options.computes_on_host()) {
    WEFT_ASSIGN_OR_RETURN(shard.host_backend, device_.MakeHostBackend(assignment_.mul_mat_q()));
    loaders.host =
        &host_loader.emplace(model_.tensors(), *shard.host_backend, observers, &*shelves_.host);
  }

  const ModelSpec& spec = model_.spec();
  if (shard.options.owns_layers) {
    WEFT_ASSIGN_OR_RETURN(shard.stage, Stage::Load(loaders, spec, shard.options));
    shard.expert_client.emplace(loader, spec, shard.options, links_.expert_workers(), timeout_,
                                progress_);
  } else {
    WEFT_ASSIGN_OR_RETURN(shard.expert_server, ExpertServer::Load(loaders, spec, shard.options));
  }
  return loaders.status();
}

absl::Status ShardRunner::RunSteps(Shard& shard) {
  StepLoop loop(*shard.stage, *shard.expert_client, links_.ring(), timeout_, progress_,
                [this](internal::StepResult result) {
                  internal::WorkerMessage message;
                  *message.mutable_result() = std::move(result);
                  report_(std::move(message));
                });
  const bool tallies = model_.spec().experts() != nullptr;
  Time tally_due = Time::max();  // Never, unless it may have changed.
  while (true) {
    WEFT_RETURN_IF_ERROR(CheckNotStopped());
    if (shard.stage->has_room()) {
      WEFT_ASSIGN_OR_RETURN(auto plan, plans_.Pop(loop.idle() ? tally_due : kAtOnce));
      // The first stage goes on reading the file, for its embeddings.
      if (plan && shard.options.layers.first == 0) WEFT_RETURN_IF_ERROR(model_.Recheck());
      if (plan) WEFT_RETURN_IF_ERROR(loop.Begin(*std::move(plan)));
    }
    if (!loop.idle()) {
      WEFT_RETURN_IF_ERROR(loop.Turn());
      if (tallies) tally_due = std::min(tally_due, Clock::now() + kTallyInterval);
    }
    if (Clock::now() >= tally_due) {
      WEFT_ASSIGN_OR_RETURN(std::vector<uint64_t> tokens, shard.stage->tally().Read());
      progress_.expert_tokens.Push(std::move(tokens));
      tally_due = Time::max();
    }
  }
}

absl::Status ShardRunner::ServeExperts(Shard& shard) {
  while (true) {
    WEFT_RETURN_IF_ERROR(CheckNotStopped());
    WEFT_RETURN_IF_ERROR(shard.expert_server->Serve(links_.owner(), timeout_, progress_));
  }
}

}  // namespace weft
