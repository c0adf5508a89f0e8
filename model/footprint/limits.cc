// The bounds that follow from a pipeline's other limits.
#include <algorithm>

#include "base/token.h"
#include "base/units.h"
#include "model/footprint.h"
#include "model/footprint/weights.h"

namespace weft {
namespace {

// One state for every 4,096 tokens of the pool, which take about as much memory.
constexpr int64_t kPagesPerState = 64;
constexpr int64_t kFewestStates = 8;

// Windows get one page for every few of the pool's, but enough for a few sequences.
constexpr int64_t kPagesPerWindowPage = 4;
constexpr int64_t kFewestWindows = 4;

constexpr int64_t kMostSharedTableEntries = 1 << 18;
constexpr int64_t kReturnedLogitBytes = 2 * kMiB;

}  // namespace

// Sequences take pages as they need them, so these sizes decide only how many run at once.
TrailShape PlanTrail(const ModelSpec& spec, const StepLimits& limits) {
  const int64_t pages = limits.pages;
  const int64_t slots = limits.slots;
  if (spec.delta_net() != nullptr) {
    // Each slot could use its own and a checkpoint.
    const int64_t states = std::min(std::max(pages / kPagesPerState, kFewestStates), 2 * slots + 2);
    return {.is_recurrent = true, .pages = static_cast<int>(states)};
  }
  const int window = spec.window();
  if (window == 0) return {};
  const int64_t each = DivideRoundingUp(window, kPageTokens) + 2;
  const int64_t in_flight = (limits.steps_in_flight + int64_t{1}) *
                            (DivideRoundingUp(limits.step_tokens, kPageTokens) + 1);
  const int64_t held =
      std::min(slots * each, std::max(kFewestWindows * each, pages / kPagesPerWindowPage));
  return {.window = window, .pages = static_cast<int>(std::min(pages, held + in_flight))};
}

int64_t MostTableEntries(const StepLimits& limits) {
  return std::max<int64_t>(limits.pages,
                           std::min(int64_t{limits.pages} * limits.slots, kMostSharedTableEntries));
}

int64_t MostReturnedLogitRows(int vocabulary) {
  return std::max<int64_t>(kReturnedLogitBytes / (vocabulary * kFloatBytes), 1);
}

}  // namespace weft
