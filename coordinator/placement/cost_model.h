// How long workers and links take over a workload.
#pragma once

#include <span>
#include <vector>

#include "coordinator/placement/hardware.h"
#include "coordinator/placement/layout.h"

namespace weft::planning {

// Steps that are alike. Each figure is a mean, so it need not be whole.
struct Steps {
  double count = 1;
  double tokens = 1;  // In one step, as are the next two.
  double sequences = 1;
  double outputs = 1;  // The rows that the head computes.
  double position = 0;
};

// The planner's yardstick: a request's part in the steps of a busy server.
std::vector<Steps> BusyRequest(int step_tokens);

// gRPC's copying takes the same cores as computing, and NCCL's the same GPU. A link's time is that
// of one end and then the other.
inline constexpr double kExchangePartAtEachEnd = 0.5;

struct StageTime {
  double busiest = 0;  // The time that its busiest worker works, or its owner's links.
  double path = 0;     // From start to end, if no steps overlap.
  double squares = 0;  // Of each worker's time, which is least when they are even.

  // With enough steps in flight. A lone worker's path is its work, so this holds for it too.
  double period() const { return std::max(busiest, path / kGroupLanes); }
};

// All figures are seconds for the whole workload.
class CostModel {
 public:
  CostModel(const ModelSpec& spec, const Hardware& hardware, HostExperts host_experts,
            std::span<const Steps> workload);

  StageTime Time(const StagePlan& stage) const;
  // Sending the residual from one owner to the next, latency aside.
  double Hop(int from, int to) const;

  // The parts of Time.

  // Everything but the experts.
  double Own(int worker, LayerRange layers) const;
  // Every expert of the layers. Each expert of one layer takes an equal part.
  double Experts(int worker, LayerRange layers) const { return rates_[worker].experts[layers]; }
  double HostExpertsTime(int worker, LayerRange layers) const {
    return rates_[worker].host_experts[layers];
  }
  // For each layer of which a GPU has any expert on the host.
  double HostDetour() const { return host_detour_; }
  // What one layer's exchange takes of its link, for a share of `fraction` of the experts.
  double Exchange(int owner, int worker, double fraction) const;
  // How much longer than that and the experts' time the owner waits for its answers.
  double RoundTrips(int owner, int worker) const;

 private:
  struct Rates {
    LayerSums<double> own;
    LayerSums<double> experts;
    LayerSums<double> host_experts;
    double head = 0;
  };

  // The busiest of `holders` gets more choices than its share predicts. This is by what factor.
  double Luck(int count, int holders) const;

  const Hardware& hardware_;
  const int layers_;
  const int experts_;
  const int used_;
  double steps_ = 0;
  double tokens_ = 0;
  double residual_bytes_ = 0;  // Of all those tokens.
  double host_detour_ = 0;
  std::vector<Rates> rates_;  // For each worker.
};

// What `weft bench` should measure of these stages, one after the other.
class Predictor {
 public:
  Predictor(const ModelSpec& spec, const Hardware& hardware, HostExperts host_experts,
            const StepLimits& limits);

  Prediction Predict(std::span<const StagePlan> stages) const;

 private:
  double PromptSeconds(std::span<const StagePlan> stages) const;
  double StepSeconds(const CostModel& step, std::span<const StagePlan> stages) const;
  double Transit(const CostModel& step, std::span<const StagePlan> stages, size_t to) const;

  const Hardware& hardware_;
  const int prompt_steps_;
  const int steps_in_flight_;
  const CostModel prompt_step_;
  const CostModel decode_step_;
  const CostModel draft_step_;
};

}  // namespace weft::planning
