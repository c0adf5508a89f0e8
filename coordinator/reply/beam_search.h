#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "coordinator/reply/choice_writer.h"
#include "coordinator/reply/reply_spec.h"
#include "coordinator/schedule/request.h"

namespace weft {

// Decides which of a request's sequences go on, and with which tokens. To the scheduler they are
// ordinary forks. docs/serving.md states the rules.
class BeamSearch {
 public:
  // How many of the likeliest tokens it must be told of after each beam.
  static int TokensToList(int width) { return 2 * width; }

  // `spec` must outlive this.
  explicit BeamSearch(const ReplySpec& spec);

  // Takes an update that has a token. The last one of a round gives an order, unless that was the
  // last round.
  std::optional<Branch> Take(Update update);
  bool done() const { return beams_.empty(); }

  // Once it is done, adds the best choices to `part`.
  void WriteBest(v1::GenerateResponse& part) const;

 private:
  using NodeId = int32_t;
  static constexpr NodeId kRoot = -1;

  struct Scored {
    Token token;
    float logprob;
  };

  // The beams are paths in a tree of these.
  struct Node {
    NodeId parent;
    Scored chosen;
    std::vector<Scored> alternatives;
  };

  struct Beam {
    NodeId last = kRoot;
    double logprob = 0;
    ChoiceWriter writer;  // Only to tell when it stops.
    std::vector<Scored> likeliest;
  };

  struct Candidate {
    int parent;
    Scored next;
    double logprob;
  };

  struct Finished {
    NodeId last;
    double score;
  };

  std::vector<Candidate> BestCandidates() const;
  Branch Advance(bool is_last_round);
  NodeId AddNode(const Candidate& candidate);
  v1::TokenInfo TokenOf(const Node& node) const;

  const ReplySpec& spec_;
  std::vector<Node> nodes_;
  std::vector<Beam> beams_;  // By sequence.
  size_t heard_ = 0;         // Of them, in this round.
  int64_t length_ = 0;
  std::vector<Finished> finished_;  // Best first.
};

}  // namespace weft
