#include <algorithm>
#include <numeric>

#include "client/client.h"
#include "proto/json.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/report.h"
#include "tools/weft/security_flags.h"

namespace weft {
namespace {

constexpr size_t kListedExperts = 5;

struct ExpertUse {
  uint32_t layer = 0;
  int expert = 0;
  uint64_t tokens = 0;
  double of_mean = 0;  // Of its layer's experts.
};

// Leaves out the layers that no token has passed.
std::vector<ExpertUse> ListExpertUses(const v1::Load& load) {
  std::vector<ExpertUse> uses;
  for (const v1::ExpertLoad& layer : load.experts()) {
    const double total = std::accumulate(layer.tokens().begin(), layer.tokens().end(), 0.0);
    for (int expert = 0; expert < layer.tokens_size() && total > 0; ++expert) {
      const uint64_t tokens = layer.tokens(expert);
      uses.push_back({layer.layer(), expert, tokens, tokens / total * layer.tokens_size()});
    }
  }
  return uses;
}

bool Holds(const v1::Worker& worker, const ExpertUse& use) {
  const int64_t index = int64_t{use.layer} - worker.first_layer();
  if (index < 0 || index >= worker.expert_shares_size()) return false;
  const v1::ExpertShare& share = worker.expert_shares(static_cast<int>(index));
  return use.expert - share.first() < share.count();
}

std::string FormatLoadByWorker(const v1::ClusterStatus& status,
                               const std::vector<ExpertUse>& uses) {
  std::vector<std::vector<std::string>> rows = {
      {"worker", "choices", "of its fair share", "idle experts"}};
  for (const v1::Worker& worker : status.workers()) {
    uint64_t choices = 0;
    double of_mean = 0;
    int experts = 0;
    int idle = 0;
    for (const ExpertUse& use : uses) {
      if (!Holds(worker, use)) continue;
      choices += use.tokens;
      of_mean += use.of_mean;
      ++experts;
      idle += use.tokens == 0 ? 1 : 0;
    }
    if (experts == 0) continue;
    rows.push_back({worker.name(), std::to_string(choices),
                    fmt::format("{:.0f}%", 100 * of_mean / experts),
                    fmt::format("{} of {}", idle, experts)});
  }
  return FormatTable(rows);
}

// A few lines for any model, or none if no token has chosen an expert.
std::string FormatExpertLoad(const v1::ClusterStatus& status) {
  std::vector<ExpertUse> uses = ListExpertUses(status.load());
  if (uses.empty()) return "";
  std::ranges::stable_sort(uses, std::greater{}, &ExpertUse::of_mean);
  std::string text = FormatLoadByWorker(status, uses) + "busiest experts (layer:expert):";
  for (size_t i = 0; i < std::min(kListedExperts, uses.size()); ++i) {
    text += fmt::format("{} {}:{} at {:.1f}x", i > 0 ? "," : "", uses[i].layer, uses[i].expert,
                        uses[i].of_mean);
  }
  text += " their layer's mean\n";
  std::erase_if(uses, [](const ExpertUse& use) { return use.tokens > 0; });
  if (uses.empty()) return text;
  text += "idle experts:";
  for (size_t i = 0; i < std::min(kListedExperts, uses.size()); ++i) {
    text += fmt::format("{} {}:{}", i > 0 ? "," : "", uses[i].layer, uses[i].expert);
  }
  if (uses.size() > kListedExperts)
    text += fmt::format(" and {} more", uses.size() - kListedExperts);
  return text + "\n";
}

class StatusCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
                 "Default: " + server_.ToString());
    flags.Switch("--json", json_, "Print every field, as JSON");
    security_.DeclareForClient(flags);
  }

  absl::Status Run() override {
    WEFT_ASSIGN_OR_RETURN(const ClientCredentials credentials, security_.ForClient());
    WEFT_ASSIGN_OR_RETURN(
        const v1::ClusterStatus status,
        Client(server_, credentials).GetStatus({.timeout = std::chrono::seconds(10)}));
    Print(json_ ? FormatJson(status) : Format(status));
    return absl::OkStatus();
  }

 private:
  static std::string Format(const v1::ClusterStatus& status) {
    if (status.state() != v1::ClusterStatus::STATE_SERVING) {
      return fmt::format("not serving: {}\n{}", status.detail(), FormatPlacement(status));
    }
    const v1::Load& load = status.load();
    return fmt::format(
        "serving, epoch {}\n{}requests: {} running, {} queued, holding {} tokens of cache\n"
        "so far: {} tokens in {} steps, {} from the prefix cache, {} pre-emptions\n{}",
        status.epoch(), FormatPlacement(status), load.running_requests(), load.queued_requests(),
        load.kv_tokens_used(), load.computed_tokens(), load.steps(), load.cached_tokens(),
        load.preemptions(), FormatExpertLoad(status));
  }

  Address server_ = kDefaultServer;
  bool json_ = false;
  SecurityFlags security_;
};

}  // namespace

std::unique_ptr<Command> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace weft
