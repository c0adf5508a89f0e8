// What goes into the scheduler and what comes out, in tokens. Text ends before this point.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/token.h"
#include "weft/internal/step.pb.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// A lower id goes first, and is pre-empted last. They rise with time, and batch work starts high.
using RequestId = uint64_t;
inline constexpr RequestId kFirstBatchId = RequestId{1} << 63;

constexpr bool IsBatch(RequestId id) { return id >= kFirstBatchId; }

struct SequenceId {
  RequestId request;
  int index;

  auto operator<=>(const SequenceId&) const = default;  // NOLINT(modernize-use-nullptr)
};

enum class Priority { kInteractive, kBatch };

// As internal::Output has it.
using TokenMask = std::shared_ptr<const std::string>;

// Whether a request's sequences wait for an Order after each token.
enum class Guidance {
  kNone,
  kMasks,  // Each waits for its next Allow.
  kBeams,  // It starts with one, and all wait for a Branch. What they sample is only advice.
};

struct Request {
  std::vector<Token> prompt;
  std::optional<int64_t> max_tokens;      // Unset: until the context is full.
  std::optional<int64_t> context_tokens;  // In place of the cluster's.
  std::optional<int64_t> score_from;      // The first prompt token to score; at least 1.
  std::vector<Token> forced;              // Put in place of the first sampled tokens.
  std::vector<Token> end_tokens;
  bool shares_prefix = true;  // Whether it reads from the prefix cache, and adds to it.
  internal::SlotSetup setup;
  int sequences = 1;  // Only the first scores the prompt.
  Guidance guidance = Guidance::kNone;
  TokenMask first_mask;
};

// What one step did for one sequence, or one token of that. After a finish reason, that sequence
// has no more. After an error, its request has none.
struct Update {
  RequestId id = 0;
  int sequence = 0;
  std::vector<v1::TokenInfo> scored;
  std::optional<v1::TokenInfo> generated;
  v1::FinishReason finish = v1::FINISH_REASON_UNSPECIFIED;
  int64_t cached_tokens = 0;  // Of its prompt, which it did not have to compute.
  absl::Status error;

  bool finished() const { return finish != v1::FINISH_REASON_UNSPECIFIED; }
};

struct End {
  int sequence;
};

struct Allow {
  int sequence;
  TokenMask mask;
};

// The request's sequence i is to be its `parent` so far and then `token`. The others end.
struct Branch {
  struct Child {
    int parent;
    Token token;
  };
  std::vector<Child> children;
};

using Order = std::variant<End, Allow, Branch>;

}  // namespace weft
