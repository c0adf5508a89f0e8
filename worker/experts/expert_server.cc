#include "worker/experts/expert_server.h"

#include <algorithm>
#include <span>

#include "base/status.h"

namespace weft {

absl::StatusOr<std::unique_ptr<ExpertServer>> ExpertServer::Load(const ShardLoaders& loaders,
                                                                 const ModelSpec& spec,
                                                                 const ShardOptions& options) {
  WEFT_RETURN_IF_ERROR(loaders.ReserveWorkspaces(spec, options));
  std::unique_ptr<ExpertServer> server(new ExpertServer(loaders, spec, options));
  WEFT_RETURN_IF_ERROR(loaders.status());
  return server;
}

ExpertServer::ExpertServer(const ShardLoaders& loaders, const ModelSpec& spec,
                           const ShardOptions& options)
    : backend_(loaders.device.backend()),
      shares_(options.experts),
      most_tokens_(options.limits.step_tokens),
      width_(spec.width),
      count_(spec.experts()->count),
      used_(spec.experts()->used),
      experts_(loaders, spec, options),
      input_(loaders.device, most_tokens_, width_),
      chosen_(loaders.device, most_tokens_, used_),
      outputs_(loaders.device, int64_t{most_tokens_} * used_, width_),
      reply_(loaders.device, int64_t{most_tokens_} * MostChoices(spec, shares_), width_) {}

absl::Status ExpertServer::Serve(LinkPair owner, Duration timeout, ShardProgress& progress) {
  ExpertRequest request;
  WEFT_ASSIGN_OR_RETURN(const std::optional<uint64_t> step,
                        owner.from->Peek(request.CountsParcel().tensors, timeout));
  if (!step) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(CheckCounts(request.counts));
  request.step = *step;
  request.chosen.resize(size_t{1} * request.counts.tokens * used_);
  const Matrix input = input_.View(request.counts.tokens, width_);
  WEFT_RETURN_IF_ERROR(owner.from->Receive(request.WholeParcel(input, backend_), timeout));
  WEFT_RETURN_IF_ERROR(CheckChosen(request));

  const auto busy = progress.Work();
  const Traced traced("experts", request.step);
  WEFT_ASSIGN_OR_RETURN(const Matrix reply, Compute(request, input));
  ++progress.steps;
  return progress.Send(*owner.to, ExpertReply(request.step, reply, backend_));
}

absl::Status ExpertServer::CheckCounts(const ExpertRequest::Counts& counts) const {
  if (counts.layer < 0 || counts.layer >= std::ssize(shares_)) {
    return InvalidArgument("its owner asked for layer {} of a stage of {}", counts.layer,
                           shares_.size());
  }
  if (counts.tokens < 1 || counts.tokens > most_tokens_) {
    return InvalidArgument("its owner sent {} tokens, not 1 to {}", counts.tokens, most_tokens_);
  }
  return absl::OkStatus();
}

// The buffers' sizes rest on a token choosing no expert twice.
absl::Status ExpertServer::CheckChosen(const ExpertRequest& request) const {
  const ExpertRange held = shares_[request.counts.layer].experts;
  for (auto rest = std::span(request.chosen); !rest.empty(); rest = rest.subspan(used_)) {
    const auto token = rest.first(used_);
    for (const int32_t expert : token) {
      if (expert < 0 || expert >= count_ || std::ranges::count(token, expert) > 1) {
        return InvalidArgument("its owner chose expert {}, which is repeated or not one of {}",
                               expert, count_);
      }
    }
    if (std::ranges::none_of(token, [&](int32_t expert) { return held.Has(expert); })) {
      return InvalidArgument("its owner sent a token that chose none of its {} experts from {}",
                             held.count, held.first);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Matrix> ExpertServer::Compute(const ExpertRequest& request, ConstMatrix input) {
  backend_.Upload(std::as_bytes(std::span(request.chosen)), chosen_.data());
  const ExpertWork work = {.layer = request.counts.layer,
                           .input = input,
                           .routes = {chosen_.data(), nullptr, input.rows, used_},
                           .chosen = request.chosen,
                           .outputs = outputs_.View(input.rows * used_, width_)};
  WEFT_RETURN_IF_ERROR(experts_.Run(work));
  const std::vector<int32_t> choices = work.ChoicesOf(shares_[work.layer].experts);
  const Matrix reply = reply_.View(std::ssize(choices), width_);
  backend_.GatherRows(work.outputs, choices, reply);
  return reply;
}

}  // namespace weft
