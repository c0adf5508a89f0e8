#include "worker/assignment.h"

#include "base/status.h"

namespace weft {
namespace {

// A number that is too large for an int becomes negative, which CheckOptions refuses.
int ToInt(uint32_t number) { return static_cast<int>(number); }

ExpertShares ReadShares(const google::protobuf::RepeatedPtrField<v1::ExpertShare>& messages) {
  ExpertShares shares;
  for (const v1::ExpertShare& share : messages) {
    shares.push_back({{ToInt(share.first()), ToInt(share.count())}, ToInt(share.on_host())});
  }
  return shares;
}

absl::StatusOr<HostExperts> ReadHostExperts(internal::HostExperts choice) {
  if (choice == internal::HOST_EXPERTS_CPU) return HostExperts::kCpu;
  if (choice == internal::HOST_EXPERTS_GPU) return HostExperts::kGpu;
  if (choice == internal::HOST_EXPERTS_FASTEST) return HostExperts::kFastest;
  return InvalidArgument("{} is no way to compute experts on the host", int{choice});
}

absl::Status CheckRole(const internal::Assignment& assignment, const ModelSpec& spec) {
  if (assignment.has_owner()) {
    if (!assignment.has_next() && assignment.expert_workers().empty()) return absl::OkStatus();
    return InvalidArgument("an expert worker has no links but those with its owner");
  }
  if (assignment.has_next() || ToInt(assignment.layers()) == spec.layer_count()) {
    return absl::OkStatus();
  }
  return FailedPrecondition("it holds part of the model but was given no neighbours");
}

}  // namespace

absl::StatusOr<ShardOptions> ReadAssignment(const internal::Assignment& assignment,
                                            const ModelSpec& spec, Processor processor) {
  ShardOptions options = {.epoch = assignment.epoch(),
                          .layers = {ToInt(assignment.first_layer()), ToInt(assignment.layers())},
                          .limits = {.step_tokens = ToInt(assignment.step_tokens()),
                                     .steps_in_flight = ToInt(assignment.steps_in_flight()),
                                     .slots = ToInt(assignment.slots()),
                                     .pages = ToInt(assignment.pages()),
                                     .open_steps = ToInt(assignment.open_steps())},
                          .processor = processor,
                          .owns_layers = !assignment.has_owner(),
                          .experts = ReadShares(assignment.experts())};
  WEFT_ASSIGN_OR_RETURN(options.host_experts, ReadHostExperts(assignment.host_experts()));
  for (const internal::ExpertPeer& worker : assignment.expert_workers()) {
    options.expert_workers.push_back(ReadShares(worker.experts()));
  }
  WEFT_RETURN_IF_ERROR(CheckOptions(spec, options));
  WEFT_RETURN_IF_ERROR(CheckRole(assignment, spec));
  options.limits.trail = PlanTrail(spec, options.limits);
  return options;
}

}  // namespace weft
