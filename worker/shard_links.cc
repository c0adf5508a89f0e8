#include "worker/shard_links.h"

#include <algorithm>
#include <string>

#include "base/status.h"

namespace weft {
namespace {

constexpr Duration kLinkCheckTimeout = std::chrono::seconds(20);
constexpr Duration kNcclCheckTimeout = std::chrono::seconds(40);

Parcel KeyParcel(std::string& key) {
  return {0, {{"key", std::as_writable_bytes(std::span(key))}}};
}

absl::Status HearKey(Link& link, const internal::Neighbour& peer) {
  std::string key(peer.link_key().size(), '\0');
  WEFT_RETURN_IF_ERROR(link.Receive(KeyParcel(key), kLinkCheckTimeout));
  if (key == peer.link_key()) return absl::OkStatus();
  return DataLoss("the link with worker {} changes data", peer.name());
}

}  // namespace

ShardLinks::ShardLinks(const internal::Assignment& assignment, LinkFactory& factory)
    : assignment_(assignment) {
  if (assignment.has_next()) ring_ = Open(factory, assignment.next(), assignment.previous());
  if (assignment.has_owner()) {
    owner_ = Open(factory, assignment.owner().to(), assignment.owner().from());
  }
  for (const internal::ExpertPeer& worker : assignment.expert_workers()) {
    expert_workers_.push_back(Open(factory, worker.to(), worker.from()));
  }
}

ShardLinks::Ends ShardLinks::Open(LinkFactory& factory, const internal::Neighbour& to,
                                  const internal::Neighbour& from) {
  End& accepted = ends_.emplace_back(End{from, false, factory.Accept(from)});
  End& dialled = ends_.emplace_back(End{to, true, factory.Dial(to)});
  return {&dialled, &accepted};
}

// Each end sends the link's key over it. Dialled links are heard first, because only the end that
// dials learns why a connection failed.
absl::Status ShardLinks::Check() {
  for (const bool sends : {true, false}) {
    WEFT_RETURN_IF_ERROR(ForEachEnd(sends, [](End& end) {
      std::string key = end.peer.link_key();
      return end.base.ok() ? (*end.base)->Send(KeyParcel(key)) : end.base.status();
    }));
  }
  for (const bool sends : {true, false}) {
    WEFT_RETURN_IF_ERROR(ForEachEnd(sends, [](End& end) { return HearKey(**end.base, end.peer); }));
  }
  is_checked_ = true;
  return absl::OkStatus();
}

absl::Status ShardLinks::ForEachEnd(bool sends, absl::FunctionRef<absl::Status(End&)> action) {
  for (End& end : ends_) {
    at_work_ = &end;
    if (end.sends == sends) WEFT_RETURN_IF_ERROR(action(end));
  }
  at_work_ = nullptr;
  return absl::OkStatus();
}

// Each move waits for the link's other end. The links from even stages go first and the rest
// second, so a ring of any length takes two rounds and no stage waits in a circle. Then each owner
// takes its expert workers in turn.
//
// The link from the last stage to the first stays as it is. Its tokens are on the host at both
// ends, so NCCL would only add two copies, and a cycle in which transfers could wait for each
// other.
std::vector<ShardLinks::Move> ShardLinks::ListMoves(const ModelSpec& spec,
                                                    const ShardOptions& options) const {
  const int64_t tokens = options.limits.step_tokens;
  if (!options.owns_layers) {
    return {{owner_.from, tokens}, {owner_.to, tokens * MostChoices(spec, options.experts)}};
  }
  std::vector<Move> moves;
  if (options.layers.end() != spec.layer_count()) {
    moves.push_back({ring_.to, tokens, options.limits.steps_in_flight});
  }
  if (options.layers.first != 0) moves.push_back({ring_.from, tokens});
  if (assignment_.stage() % 2 != 0) std::ranges::reverse(moves);
  for (size_t i = 0; i < expert_workers_.size(); ++i) {
    moves.push_back({expert_workers_[i].to, tokens});
    moves.push_back(
        {expert_workers_[i].from, tokens * MostChoices(spec, options.expert_workers[i])});
  }
  return moves;
}

absl::Status ShardLinks::Upgrade(const ModelSpec& spec, const ShardOptions& options,
                                 const MakeNccl& make, internal::Loaded& loaded) {
  const Duration timeout = FromSeconds(assignment_.step_timeout_seconds());
  const std::vector<Move> moves = ListMoves(spec, options);
  // All may stall, after two of the ring's, and the coordinator waits half of `timeout` for
  // progress.
  const Duration patience = timeout / (2 * (std::max<int64_t>(std::ssize(moves), 2) + 2));
  for (const auto& [end, parcel_rows, parcels_in_flight] : moves) {
    if (end->peer.transport() == internal::TRANSPORT_GRPC) continue;
    at_work_ = end;
    Link& base = **end->base;
    absl::StatusOr<std::unique_ptr<Link>> link =
        make(base, {.peer = end->peer,
                    .sends = end->sends,
                    .parcel_bytes = parcel_rows * spec.width * int64_t{sizeof(float)},
                    .parcels_in_flight = parcels_in_flight,
                    .check_timeout = std::min(kNcclCheckTimeout, patience),
                    .timeout = timeout});
    if (link.ok()) {
      end->nccl = *std::move(link);
    } else if (end->peer.transport() == internal::TRANSPORT_NCCL || !base.status().ok()) {
      return link.status();
    } else if (end->sends) {
      std::string& notice = *loaded.mutable_fallback();
      notice += (notice.empty() ? "falling back to gRPC: " : "; ") + Message(link.status());
    }
  }
  at_work_ = nullptr;
  const End* onward = options.owns_layers ? ring_.to : owner_.to;
  if (onward != nullptr && onward->nccl) loaded.set_transport(internal::TRANSPORT_NCCL);
  return absl::OkStatus();
}

void ShardLinks::Blame(internal::Fault& fault) const {
  if (at_work_ == nullptr) return;
  fault.set_phase(at_work_->sends ? internal::Fault::PHASE_DIALLING
                                  : internal::Fault::PHASE_ACCEPTING);
  fault.set_link_key(at_work_->peer.link_key());
  fault.set_unreachable(!is_checked_);
}

// Destroying one may wait for the transfers of the others, so all are aborted first.
void ShardLinks::Downgrade() {
  Abort();
  for (End& end : ends_) end.nccl.reset();
}

void ShardLinks::Abort() {
  for (const End& end : ends_) {
    if (end.base.ok()) (*end.base)->Abort();
  }
}

std::vector<LinkPair> ShardLinks::expert_workers() const {
  std::vector<LinkPair> links(expert_workers_.size());
  std::ranges::transform(expert_workers_, links.begin(), InUse);
  return links;
}

LinkPair ShardLinks::InUse(Ends ends) {
  if (ends.to == nullptr) return {};
  const auto link_of = [](const End& end) { return end.nccl ? end.nccl.get() : end.base->get(); };
  return {link_of(*ends.to), link_of(*ends.from)};
}

}  // namespace weft
