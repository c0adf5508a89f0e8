#include "coordinator/reply/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace weft {

BeamSearch::BeamSearch(const ReplySpec& spec)
    : spec_(spec), beams_{{.writer = ChoiceWriter(spec, 0)}} {}

std::optional<Branch> BeamSearch::Take(Update update) {
  for (const v1::TokenInfo& token : update.generated->top_logprobs()) {
    beams_[update.sequence].likeliest.push_back({token.id(), token.logprob()});
  }
  if (++heard_ < beams_.size()) return std::nullopt;
  heard_ = 0;
  Branch branch = Advance(/*is_last_round=*/update.finished());
  if (std::ssize(finished_) >= spec_.beam_width) beams_.clear();
  if (done()) return std::nullopt;
  return branch;
}

// A tie goes to the better parent, and then to the token that greedy decoding would take.
std::vector<BeamSearch::Candidate> BeamSearch::BestCandidates() const {
  std::vector<Candidate> candidates;
  for (int i = 0; i < std::ssize(beams_); ++i) {
    for (const Scored& next : beams_[i].likeliest) {
      candidates.push_back({i, next, beams_[i].logprob + next.logprob});
    }
  }
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::logprob);
  candidates.resize(std::min<size_t>(candidates.size(), TokensToList(spec_.beam_width)));
  return candidates;
}

Branch BeamSearch::Advance(bool is_last_round) {
  const double divisor = std::pow(static_cast<double>(++length_), spec_.length_penalty);
  const std::vector<Candidate> candidates = BestCandidates();
  std::vector<Beam> next_beams;
  Branch branch;
  for (int rank = 0; rank < std::ssize(candidates) && std::ssize(next_beams) < spec_.beam_width;
       ++rank) {
    const Candidate& candidate = candidates[rank];
    ChoiceWriter writer = beams_[candidate.parent].writer;
    v1::TokenInfo token;
    token.set_id(candidate.next.token);
    v1::Choice unused;
    writer.Write(std::move(token), unused);
    if (!writer.stopped() && !is_last_round) {
      next_beams.push_back({AddNode(candidate), candidate.logprob, std::move(writer)});
      branch.children.push_back({candidate.parent, candidate.next.token});
    } else if (rank < spec_.beam_width) {
      finished_.push_back({AddNode(candidate), candidate.logprob / divisor});
    }
  }
  std::ranges::stable_sort(finished_, std::greater{}, &Finished::score);
  beams_ = std::move(next_beams);
  return branch;
}

BeamSearch::NodeId BeamSearch::AddNode(const Candidate& candidate) {
  const Beam& parent = beams_[candidate.parent];
  const auto count = std::min<int64_t>(spec_.logprobs.value_or(0), std::ssize(parent.likeliest));
  nodes_.push_back(
      {parent.last, candidate.next, {parent.likeliest.begin(), parent.likeliest.begin() + count}});
  return static_cast<NodeId>(nodes_.size() - 1);
}

v1::TokenInfo BeamSearch::TokenOf(const Node& node) const {
  const auto write = [&](const Scored& scored, v1::TokenInfo& token) {
    token.set_id(scored.token);
    if (spec_.logprobs) token.set_logprob(scored.logprob);
  };
  v1::TokenInfo token;
  write(node.chosen, token);
  for (const Scored& other : node.alternatives) write(other, *token.add_top_logprobs());
  return token;
}

void BeamSearch::WriteBest(v1::GenerateResponse& part) const {
  for (int i = 0; i < std::min<int64_t>(spec_.choices, std::ssize(finished_)); ++i) {
    std::vector<NodeId> path;
    for (NodeId id = finished_[i].last; id != kRoot; id = nodes_[id].parent) path.push_back(id);
    std::ranges::reverse(path);

    v1::Choice& choice = *part.add_choices();
    choice.set_index(i);
    choice.set_text(spec_.echo);
    choice.set_score(finished_[i].score);
    ChoiceWriter writer(spec_, i);
    for (const NodeId id : path) writer.Write(TokenOf(nodes_[id]), choice);
    writer.Finish(v1::FINISH_REASON_LENGTH, choice);
  }
}

}  // namespace weft
