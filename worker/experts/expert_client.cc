#include "worker/experts/expert_client.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "worker/experts/messages.h"

namespace weft {
namespace {

int64_t MostRowsInTransit(const ModelSpec& spec, const ShardOptions& options) {
  int choices = 0;
  for (const ExpertShares& shares : options.expert_workers) {
    choices = std::max(choices, MostChoices(spec, shares));
  }
  return int64_t{options.limits.step_tokens} * choices;
}

}  // namespace

ExpertClient::ExpertClient(WeightLoader& loader, const ModelSpec& spec, const ShardOptions& options,
                           std::vector<LinkPair> links, Duration timeout, ShardProgress& progress)
    : backend_(loader.backend()),
      shares_(options.expert_workers),
      links_(std::move(links)),
      timeout_(timeout),
      progress_(progress),
      one_at_a_time_(!std::ranges::all_of(links_, &LinkPair::buffers)),
      transit_(loader, MostRowsInTransit(spec, options), spec.width) {}

absl::Status ExpertClient::Submit(const ExpertWork& work) {
  Exchange exchange = {work};
  for (int worker = 0; worker < std::ssize(shares_); ++worker) {
    Errand errand = {worker, work.ChoicesOf(shares_[worker][work.layer].experts)};
    if (!errand.choices.empty()) exchange.errands.push_back(std::move(errand));
  }
  if (!exchange.errands.empty()) exchanges_.push_back(std::move(exchange));
  return SendWhatMayGo();
}

absl::Status ExpertClient::CollectOldest() {
  const auto& [work, errands] = exchanges_.front();
  for (const Errand& errand : errands) WEFT_RETURN_IF_ERROR(Hear(work, errand));
  exchanges_.pop_front();
  --sent_;
  return SendWhatMayGo();
}

bool ExpertClient::IsPending(uint64_t step) const {
  return std::ranges::any_of(exchanges_,
                             [&](const Exchange& exchange) { return exchange.work.step == step; });
}

absl::Status ExpertClient::SendWhatMayGo() {
  for (; sent_ < exchanges_.size() && (sent_ == 0 || !one_at_a_time_); ++sent_) {
    const auto& [work, errands] = exchanges_[sent_];
    for (const Errand& errand : errands) WEFT_RETURN_IF_ERROR(Ask(work, errand));
  }
  return absl::OkStatus();
}

absl::Status ExpertClient::Ask(const ExpertWork& work, const Errand& errand) {
  const int used = work.routes.used;
  ExpertRequest request = {work.step};
  std::vector<int32_t> tokens;
  for (const int32_t choice : errand.choices) {
    const int32_t token = choice / used;
    if (!tokens.empty() && tokens.back() == token) continue;
    tokens.push_back(token);
    const auto chosen = work.chosen.subspan(size_t{1} * token * used, used);
    request.chosen.insert(request.chosen.end(), chosen.begin(), chosen.end());
  }
  request.counts = {work.layer, static_cast<int32_t>(tokens.size())};

  const auto busy = progress_.Work();
  const Matrix rows = transit_.View(std::ssize(tokens), work.input.columns);
  backend_.GatherRows(work.input, tokens, rows);
  const auto awaiting = progress_.Await(errand.worker);
  return progress_.Send(*links_[errand.worker].to, request.WholeParcel(rows, backend_));
}

absl::Status ExpertClient::Hear(const ExpertWork& work, const Errand& errand) {
  const Traced traced("wait for experts", work.step);
  const Matrix rows = transit_.View(std::ssize(errand.choices), work.outputs.columns);
  const auto awaiting = progress_.Await(errand.worker);
  WEFT_RETURN_IF_ERROR(
      links_[errand.worker].from->Receive(ExpertReply(work.step, rows, backend_), timeout_));
  backend_.ScatterRows(rows, errand.choices, work.outputs);
  return absl::OkStatus();
}

}  // namespace weft
