#include "coordinator/placement/cost_model.h"

#include <cmath>
#include <limits>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "base/token.h"
#include "base/units.h"
#include "model/tensor_list.h"

namespace weft::planning {
namespace {

// The request that `weft bench` times, and how many of its kind share a decode step under load.
constexpr int kPromptTokens = 512;
constexpr int kReplyTokens = 128;
constexpr double kBusyStreams = 8;
constexpr double kUsualDraft = 6;

// What the measured speed of a large product does not show.
struct Overheads {
  // Attention multiplies floats where a CPU's products have int8, and has a softmax between.
  double attention_slowdown;
  // Norms, quantizing, the gate and mixing, as multiply-adds for each float into or out of a
  // product.
  double multiply_adds_per_float;
  // Starting and joining a layer's dozen operations.
  double layer_seconds;
  // Reading a plan, and sampling or sending.
  double step_seconds;
};
constexpr Overheads kCpuOverheads = {3, 30, 20e-6, 100e-6};
constexpr Overheads kGpuOverheads = {1.5, 300, 20e-6, 50e-6};

// Launching a layer's kernels one by one, as a step with a draft has to.
constexpr double kLaunchSeconds = 30e-6;
// Waiting for the routes, gathering the rows and handing them to a link, or the reverse.
constexpr double kExchangeSeconds = 30e-6;
// Stopping a GPU to take rows to its host's CPU and back, which also rules out a graph.
constexpr double kHostDetourSeconds = 60e-6;

// Matrix products, for one token.
struct Products {
  double multiply_adds = 0;
  double floats = 0;
  double bytes = 0;

  void Add(const TensorSpec& matrix, int times = 1) {
    multiply_adds += times * matrix.rows * matrix.columns;
    floats += times * (matrix.rows + matrix.columns);
    bytes += times * matrix.matrix_bytes();
  }
  void Add(const GatedSpec& gated) {
    for (const TensorSpec* matrix : {&gated.gate, &gated.up, &gated.down.weight}) Add(*matrix);
  }
};

struct LayerWork {
  Products mixer;
  Products feed_forward;  // Without the experts.
  Products expert;
  // For each token and each position that it sees, of which there are at most `reach`.
  double mixing_multiply_adds = 0;
  double cache_bytes = 0;
  double reach = std::numeric_limits<double>::infinity();
};

LayerWork MixingWork(const auto& attention, double page_bytes) {
  const HeadsSpec& heads = attention.heads;
  const int value_size = heads.latent_size > 0 ? heads.latent_size : heads.size;
  LayerWork work;
  work.mixing_multiply_adds = static_cast<double>(heads.count) * (heads.size + value_size);
  work.cache_bytes = page_bytes / kPageTokens;
  if (heads.window > 0) work.reach = heads.window;
  return work;
}

LayerWork MixingWork(const DeltaNetSpec& delta_net, double page_bytes) {
  return {.mixing_multiply_adds = 4.0 * delta_net.shape.memory_floats(),
          .cache_bytes = 2 * page_bytes,
          .reach = 1};
}

LayerWork MeasureWork(const LayerSpec& layer) {
  const auto page_bytes = static_cast<double>(PageBytes(layer) + TrailPageBytes(layer));
  LayerWork work =
      std::visit([&](const auto& core) { return MixingWork(core, page_bytes); }, layer.mixer.core);
  const TensorList mixer(layer.mixer);
  for (const TensorSpec* matrix : mixer.matrices) work.mixer.Add(*matrix, matrix->matrices);
  if (layer.feed_forward.dense) work.feed_forward.Add(*layer.feed_forward.dense);
  if (const auto& experts = layer.feed_forward.experts) {
    work.feed_forward.Add(experts->router.weight);
    work.expert.Add(experts->stacks);
  }
  return work;
}

// One processor's time for one step.
struct Timer {
  Speed speed;
  Overheads overheads;

  // Arithmetic and reading overlap, but not fully where neither dominates.
  double Overlap(double multiply_adds, double bytes) const {
    const double computing = multiply_adds / speed.multiply_adds_per_second;
    const double reading = bytes / speed.bytes_per_second;
    return std::sqrt(computing * computing + reading * reading);
  }

  // For `rows` in all, with the weights read `reads` times.
  double Multiply(const Products& products, double rows, double reads) const {
    const double per_row =
        products.multiply_adds + products.floats * overheads.multiply_adds_per_float;
    return Overlap(rows * per_row, reads * products.bytes);
  }
  double Multiply(const Products& products, double rows) const {
    return Multiply(products, rows, std::min(rows, 1.0));
  }

  double Attend(const LayerWork& work, const Steps& steps) const {
    const double seen = std::min(steps.position, work.reach);
    return Overlap(work.mixing_multiply_adds * seen * steps.tokens * overheads.attention_slowdown,
                   work.cache_bytes * seen * steps.sequences);
  }
};

// How many of a layer's experts at least one of the tokens chooses, if all are equally liked.
double DistinctExperts(int experts, int used, double tokens) {
  if (experts == 0 || tokens <= 1) return used * tokens;
  return experts * (1 - std::pow(1 - static_cast<double>(used) / experts, tokens));
}

double OnHost(HostExperts mode, double by_cpu, double by_gpu) {
  if (mode == HostExperts::kFastest) return std::min(by_cpu, by_gpu);
  return mode == HostExperts::kCpu ? by_cpu : by_gpu;
}

Steps PromptSteps(double count, double tokens) {
  return {count, tokens, /*sequences=*/1, tokens / kPromptTokens, kPromptTokens / 2.0};
}

}  // namespace

std::vector<Steps> BusyRequest(int step_tokens) {
  const double streams = std::min<double>(kBusyStreams, step_tokens);
  return {PromptSteps(static_cast<double>(kPromptTokens) / step_tokens, step_tokens),
          {kReplyTokens / streams, streams, streams, streams, kPromptTokens + kReplyTokens / 2.0}};
}

CostModel::CostModel(const ModelSpec& spec, const Hardware& hardware, HostExperts host_experts,
                     std::span<const Steps> workload)
    : hardware_(hardware),
      layers_(spec.layer_count()),
      experts_(spec.experts() ? spec.experts()->count : 0),
      used_(spec.experts() ? spec.experts()->used : 0) {
  for (const Steps& steps : workload) {
    steps_ += steps.count;
    tokens_ += steps.count * steps.tokens;
  }
  residual_bytes_ = tokens_ * spec.width * sizeof(float);
  host_detour_ = host_experts == HostExperts::kGpu ? 0 : steps_ * kHostDetourSeconds;

  std::vector<LayerWork> layers;
  for (const LayerSpec& layer : spec.layers) layers.push_back(MeasureWork(layer));
  Products head;
  head.Add(spec.head.output);

  for (int index = 0; index < hardware.size(); ++index) {
    const Capacity& worker = hardware[index];
    const Timer device = {worker.speed, worker.processor.gpu ? kGpuOverheads : kCpuOverheads};
    const Timer host = {worker.host_speed, kCpuOverheads};
    Rates& rates = rates_.emplace_back();
    for (const Steps& steps : workload) {
      rates.head += steps.count * device.Multiply(head, steps.outputs);
    }
    for (const LayerWork& work : layers) {
      double own = 0;
      double experts = 0;
      double on_host = 0;
      for (const Steps& steps : workload) {
        // After the model's last attention, only the outputs go on.
        const double rows = &work == &layers.back() ? steps.outputs : steps.tokens;
        own += steps.count *
               (device.Multiply(work.mixer, steps.tokens) + device.Attend(work, steps) +
                device.Multiply(work.feed_forward, rows) + device.overheads.layer_seconds);
        const double read = DistinctExperts(experts_, used_, rows);
        const double in_place = device.Multiply(work.expert, rows * used_, read);
        experts += steps.count * in_place;
        on_host +=
            steps.count * OnHost(host_experts, host.Multiply(work.expert, rows * used_, read),
                                 in_place + read * work.expert.bytes / worker.bus_bytes_per_second);
      }
      rates.own.Append(own);
      rates.experts.Append(experts);
      rates.host_experts.Append(on_host);
    }
  }
}

double CostModel::Own(int worker, LayerRange layers) const {
  const Overheads& overheads = hardware_[worker].processor.gpu ? kGpuOverheads : kCpuOverheads;
  return rates_[worker].own[layers] + (layers.end() == layers_ ? rates_[worker].head : 0) +
         steps_ * overheads.step_seconds;
}

double CostModel::Hop(int from, int to) const {
  return residual_bytes_ / hardware_.Link(from, to).bytes_per_second;
}

// A token's row goes out once, and comes back once for each of its choices there.
double CostModel::Exchange(int owner, int worker, double fraction) const {
  const double choices = used_ * fraction;
  return steps_ * kExchangeSeconds + (std::min(choices, 1.0) + choices) * Hop(owner, worker);
}

double CostModel::RoundTrips(int owner, int worker) const {
  return steps_ * 2 * hardware_.Link(owner, worker).latency_seconds;
}

// A token's choices within a share are hypergeometric. The largest of n such counts, which add up
// to a constant, lies about sqrt(ln n) deviations above its mean.
double CostModel::Luck(int count, int holders) const {
  if (holders < 2) return 1;
  const double mean = tokens_ / steps_ * used_ * count / experts_;
  const double variance =
      mean * (experts_ - count) / experts_ * (experts_ - used_) / (experts_ - 1);
  return 1 + std::sqrt(std::log(holders) * variance) / mean;
}

StageTime CostModel::Time(const StagePlan& stage) const {
  const int owner = stage.workers.front();
  absl::InlinedVector<double, 8> busy(stage.workers.size());
  StageTime time = {.path = busy[0] = Own(owner, stage.layers)};
  double exchanges = 0;
  for (int i = 0; i < stage.layers.count && !stage.shares.empty(); ++i) {
    const LayerRange layer = {stage.layers.first + i, 1};
    int holders = 0;
    for (const auto& shares : stage.shares) holders += shares[i].experts.count > 0 ? 1 : 0;
    double wait = 0;
    for (size_t member = 0; member < busy.size(); ++member) {
      const int worker = stage.workers[member];
      const int count = stage.shares[member][i].experts.count;
      const int on_host = stage.shares[member][i].on_host;
      if (count == 0) continue;
      const double computing =
          ((count - on_host) * Experts(worker, layer) + on_host * HostExpertsTime(worker, layer)) /
          experts_;
      const double detour = on_host > 0 ? host_detour_ : 0;
      double away = 0;
      if (worker != owner) {
        const double exchange = Exchange(owner, worker, static_cast<double>(count) / experts_);
        exchanges += exchange;
        busy[member] += exchange * kExchangePartAtEachEnd;
        away = exchange + RoundTrips(owner, worker);
      }
      busy[member] += computing + detour;
      wait = std::max(wait, computing * Luck(count, holders) + detour + away);
    }
    time.path += wait;
  }
  busy[0] += exchanges * kExchangePartAtEachEnd;
  time.busiest = exchanges;
  for (const double seconds : busy) {
    time.busiest = std::max(time.busiest, seconds);
    time.squares += seconds * seconds;
  }
  return time;
}

Predictor::Predictor(const ModelSpec& spec, const Hardware& hardware, HostExperts host_experts,
                     const StepLimits& limits)
    : hardware_(hardware),
      prompt_steps_(DivideRoundingUp(kPromptTokens, limits.step_tokens)),
      steps_in_flight_(limits.steps_in_flight),
      prompt_step_(spec, hardware, host_experts,
                   {{PromptSteps(1, static_cast<double>(kPromptTokens) / prompt_steps_)}}),
      decode_step_(spec, hardware, host_experts, {{Steps{.position = kReplyTokens / 2.0}}}),
      draft_step_(spec, hardware, host_experts,
                  {{Steps{.tokens = 1 + kUsualDraft,
                          .outputs = 1 + kUsualDraft,
                          .position = kReplyTokens / 2.0}}}) {}

Prediction Predictor::Predict(std::span<const StagePlan> stages) const {
  double launching = 0;
  for (const StagePlan& stage : stages) {
    if (hardware_[stage.workers.front()].processor.gpu)
      launching += stage.layers.count * kLaunchSeconds;
  }
  const double token_seconds = StepSeconds(decode_step_, stages);
  return {kPromptTokens / PromptSeconds(stages), 1 / token_seconds,
          (StepSeconds(draft_step_, stages) / token_seconds - 1) / kUsualDraft,
          launching / token_seconds};
}

// Into stage `to` from the one before it in the ring.
double Predictor::Transit(const CostModel& step, std::span<const StagePlan> stages,
                          size_t to) const {
  if (stages.size() == 1) return 0;
  const int sender = stages[(to + stages.size() - 1) % stages.size()].workers.front();
  const int receiver = stages[to].workers.front();
  // The first stage gets only tokens.
  return hardware_.Link(sender, receiver).latency_seconds +
         (to == 0 ? 0 : step.Hop(sender, receiver));
}

// One step fills the pipeline, and the others follow at the pace of its slowest stage or link.
double Predictor::PromptSeconds(std::span<const StagePlan> stages) const {
  double fill = 0;
  double rest = 0;
  for (size_t i = 0; i < stages.size(); ++i) {
    const StageTime time = prompt_step_.Time(stages[i]);
    const double transit = Transit(prompt_step_, stages, i);
    fill += time.path + transit;
    const double all = std::max(prompt_steps_ * time.busiest,
                                DivideRoundingUp(prompt_steps_, kGroupLanes) * time.path);
    rest = std::max({rest, all - time.path, (prompt_steps_ - 1) * transit});
  }
  return std::max(fill + rest, DivideRoundingUp(prompt_steps_, steps_in_flight_) * fill);
}

// Nothing overlaps: a token needs the one before it.
double Predictor::StepSeconds(const CostModel& step, std::span<const StagePlan> stages) const {
  double seconds = 0;
  for (size_t i = 0; i < stages.size(); ++i) {
    seconds += step.Time(stages[i]).path + Transit(step, stages, i);
  }
  return seconds;
}

}  // namespace weft::planning
