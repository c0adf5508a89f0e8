#include "kernels/cuda/self_test/exercises.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/attention/paged_attention.h"
#include "kernels/cuda/matmul/multiplier.h"
#include "kernels/reference/random_operands.h"

namespace weft::cuda {
namespace {

using Outcome = absl::StatusOr<std::vector<float>>;

// The operands of one exercise, the same on every back end.
class Operands {
 public:
  explicit Operands(Backend& backend) : backend_(backend) {}

  template <typename T>
  absl::StatusOr<T*> Copy(const std::vector<T>& values) {
    WEFT_ASSIGN_OR_RETURN(buffers_.emplace_back(), backend_.Allocate(values.size() * sizeof(T)));
    backend_.Upload(std::as_bytes(std::span(values)), buffers_.back().get());
    return reinterpret_cast<T*>(buffers_.back().get());
  }

  absl::StatusOr<Matrix> Normal(int64_t rows, int64_t columns, float deviation = 1) {
    std::vector<float> values(rows * columns);
    FillNormal({values.data(), rows, columns}, random_, deviation);
    WEFT_ASSIGN_OR_RETURN(float* const data, Copy(values));
    return Matrix{data, rows, columns};
  }

  absl::StatusOr<Routes> RoutesTo(const std::vector<int32_t>& experts, int used) {
    WEFT_ASSIGN_OR_RETURN(const Matrix weights, Normal(std::ssize(experts), 1));
    WEFT_ASSIGN_OR_RETURN(int32_t* const ids, Copy(experts));
    return Routes{ids, weights.data, std::ssize(experts) / used, used};
  }

  // The blocks repeat with a period that no tile shares.
  absl::StatusOr<Weights> RandomWeights(const WeightShape& shape) {
    const int64_t period = 251 * std::max(Describe(shape.type).block_size, 31);
    return LoadRepeating(backend_, shape, RandomBlocks(shape.type, period, random_));
  }

  Outcome Read(ConstMatrix matrix) {
    std::vector<float> values(matrix.rows * matrix.columns);
    WEFT_RETURN_IF_ERROR(backend_.Download(matrix.data, std::as_writable_bytes(std::span(values))));
    return values;
  }

 private:
  Backend& backend_;
  Random random_;
  std::vector<Buffer> buffers_;
};

// With a norm, a bias and a residual.
Outcome MultiplyOnce(Backend& backend, const Trial& trial) {
  const auto [type, rows, columns, matrices, residence] = trial.weights;
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Weights weights, operands.RandomWeights(trial.weights));
  WEFT_ASSIGN_OR_RETURN(const Matrix input, operands.Normal(trial.tokens, columns));
  WEFT_ASSIGN_OR_RETURN(const Matrix norm, operands.Normal(1, columns));
  WEFT_ASSIGN_OR_RETURN(const Matrix bias, operands.Normal(1, rows));
  WEFT_ASSIGN_OR_RETURN(const Matrix output, operands.Normal(trial.tokens, rows));
  backend.MatMul({input, norm.data, 1e-5F, input}, {{Product{&weights, output, bias.data, true}}});
  return operands.Read(output);
}

// A decode step's products that share a launch, recorded and then replayed.
Outcome ReplayProducts(Backend& backend, TensorType type) {
  constexpr int kWidth = 256;
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Weights first, operands.RandomWeights({type, kWidth, kWidth}));
  WEFT_ASSIGN_OR_RETURN(const Weights second, operands.RandomWeights({type, kWidth, kWidth}));
  WEFT_ASSIGN_OR_RETURN(const Matrix input, operands.Normal(1, kWidth, 0.1F));
  WEFT_ASSIGN_OR_RETURN(const Matrix inner, operands.Normal(1, kWidth));
  WEFT_ASSIGN_OR_RETURN(const Matrix output, operands.Normal(3, kWidth));
  const int32_t page = 0;
  const SequenceRows decoding[] = {{0, 1, 0, {&page, 1}}};
  backend.SetBatch(decoding);
  for (int step = 0; step < 2; ++step) {
    backend.Replay([&] {
      backend.GatedMatMul({input}, first, second, Activation::kGelu, inner);
      backend.MatMul({inner},
                     {{Product{&first, output.Rows(0, 1)}, Product{&second, output.Rows(1, 1)},
                       Product{&first, output.Rows(2, 1), nullptr, true}}});
    });
  }
  return operands.Read(output);
}

constexpr int kExercisedExperts = 5;
constexpr int kUsedExperts = 2;
constexpr int kExpertWidth = 256;

// The stack has three of the experts. Their last matrices begin in the middle of strips, and are of
// floats, because rows of one random block differ too much in size to share a tolerance.
Outcome RunSomeExperts(Backend& backend, const KernelNeeds& needs, Residence residence,
                       int tokens) {
  const TensorType type = *needs.expert_type;
  constexpr int kWidth = kExpertWidth;
  constexpr int kOutputs = 24;
  Operands operands(backend);
  ExpertWeights experts = {.first = 1, .activation = needs.expert_activation};
  WEFT_ASSIGN_OR_RETURN(experts.gate, operands.RandomWeights({type, kWidth, kWidth, 3, residence}));
  WEFT_ASSIGN_OR_RETURN(experts.up, operands.RandomWeights({type, kWidth, kWidth, 3, residence}));
  WEFT_ASSIGN_OR_RETURN(experts.down,
                        operands.RandomWeights({TensorType::kF16, kOutputs, kWidth, 3, residence}));
  WEFT_ASSIGN_OR_RETURN(const Matrix biases, operands.Normal(3, int64_t{3} * kWidth));
  experts.gate_biases = biases.Row(0);
  experts.up_biases = biases.Row(1);
  experts.down_biases = biases.Row(2);
  std::vector<int32_t> choices(int64_t{tokens} * kUsedExperts);
  for (int i = 0; i < std::ssize(choices); ++i) choices[i] = (3 * i + 2) % kExercisedExperts;
  WEFT_ASSIGN_OR_RETURN(const Routes routes, operands.RoutesTo(choices, kUsedExperts));
  WEFT_ASSIGN_OR_RETURN(const Matrix input, operands.Normal(tokens, kWidth, 0.1F));
  WEFT_ASSIGN_OR_RETURN(const Matrix inner, operands.Normal(routes.choices(), kWidth));
  WEFT_ASSIGN_OR_RETURN(const Matrix outputs, operands.Normal(routes.choices(), kOutputs));
  backend.RunExperts(input, routes, experts, inner, outputs);
  return operands.Read(outputs);
}

Outcome MultiplyHeads(Backend& backend, int heads, int tokens) {
  constexpr int64_t kInputs = 64;
  constexpr int64_t kOutputs = 24;
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Weights stack,
                        operands.RandomWeights({TensorType::kF16, kOutputs, kInputs, heads}));
  WEFT_ASSIGN_OR_RETURN(const Matrix input, operands.Normal(tokens, heads * kInputs));
  WEFT_ASSIGN_OR_RETURN(const Matrix output, operands.Normal(tokens, heads * kOutputs));
  backend.HeadMatMul(input, stack, output);
  return operands.Read(output);
}

// One layer, and if asked a second with a window and a soft cap. A model's own would have no effect
// on these few positions and small scores.
Outcome AttendOnce(Backend& backend, const WorkspaceShape& shape, const AttentionProbe& probe,
                   bool limits_scores) {
  const int64_t positions = probe.first_position + probe.rows;
  const int64_t width = int64_t{shape.heads} * shape.head_size;
  KvCache cache = {nullptr, shape.kv_heads, shape.head_size, shape.kv_type, shape.latent_size};
  WEFT_ASSIGN_OR_RETURN(const Buffer memory,
                        backend.Allocate((shape.pages + 1) * cache.page_bytes()));
  cache.data = memory.get();
  std::vector<int32_t> pages(shape.pages);
  std::iota(pages.rbegin(), pages.rend(), 0);

  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Matrix queries, operands.Normal(positions, width));
  WEFT_ASSIGN_OR_RETURN(const Matrix keys,
                        operands.Normal(positions, cache.kv_heads * cache.head_size));
  WEFT_ASSIGN_OR_RETURN(const Matrix values, operands.Normal(positions, keys.columns));
  WEFT_ASSIGN_OR_RETURN(const Matrix angles, operands.Normal(positions, cache.head_size, 0.5F));
  WEFT_ASSIGN_OR_RETURN(const Matrix output,
                        operands.Normal(int64_t{limits_scores ? 2 : 1} * probe.rows,
                                        int64_t{shape.heads} * cache.value_size()));
  WEFT_ASSIGN_OR_RETURN(const Matrix sinks, operands.Normal(1, shape.heads, 4));
  const SequenceRows stored[] = {{0, positions, 0, pages}};
  backend.SetBatch(stored);
  backend.RopeAndStore({RopePairing::kHalves, angles}, queries, keys, values, cache);
  // The last position is stored again, as by a fork, into a copy of its page.
  const int32_t original = std::exchange(pages[(positions - 1) / kPageTokens], shape.pages);
  const SequenceRows forked[] = {{0, 1, positions - 1, pages, original}};
  backend.SetBatch(forked);
  backend.RopeAndStore({}, queries.Rows(0, 1), keys.Rows(0, 1), values.Rows(0, 1), cache);
  const SequenceRows attending[] = {{0, probe.rows, probe.first_position, pages}};
  backend.SetBatch(attending);
  const Matrix asked = queries.Rows(probe.first_position, probe.rows);
  const float scale = 1 / std::sqrt(static_cast<float>(cache.head_size));
  backend.Replay([&] {
    backend.Attention(asked, cache, {.scale = scale, .sinks = sinks.data},
                      output.Rows(0, probe.rows));
    if (!limits_scores) return;
    backend.Attention(asked, cache, {.scale = scale, .soft_cap = 2, .window = 150},
                      output.Rows(probe.rows, probe.rows));
  });
  return operands.Read(output);
}

// A prompt that ends in a draft. Then a graph, in which it and a fork each accept some of that.
Outcome RunDeltaNetTwice(Backend& backend, const DeltaNetShape& shape) {
  constexpr int kPrompt = 22;
  constexpr int kRows = kPrompt + 2;
  const int64_t keys = int64_t{shape.key_heads} * shape.head_size;
  const int64_t values = int64_t{shape.value_heads} * shape.head_size;
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Buffer states, backend.Allocate(2 * shape.state_bytes()));
  WEFT_ASSIGN_OR_RETURN(const Matrix taps, operands.Normal(shape.taps, shape.channels()));
  WEFT_ASSIGN_OR_RETURN(const float* const rates,
                        operands.Copy(std::vector(shape.value_heads, -0.1F)));
  WEFT_ASSIGN_OR_RETURN(const Matrix of_keys, operands.Normal(kRows + 1, keys));
  WEFT_ASSIGN_OR_RETURN(const Matrix of_values, operands.Normal(kRows, values));
  WEFT_ASSIGN_OR_RETURN(const Matrix gates, operands.Normal(kRows + 1, shape.value_heads));
  WEFT_ASSIGN_OR_RETURN(const Matrix output, operands.Normal(kRows, values));
  const auto step = [&](Batch trail, int64_t first, int64_t rows) {
    backend.SetBatch(trail);
    backend.SetTrail(trail);
    backend.Replay([&] {
      backend.RunDeltaNet(
          {shape, taps.data, gates.data, rates, 1e-6F, states.get()},
          {of_keys.Rows(first, rows), of_keys.Rows(first + 1, rows), of_values.Rows(first, rows),
           gates.Rows(first, rows), gates.Rows(first + 1, rows)},
          output.Rows(first, rows));
    });
  };
  const int32_t ids[] = {0, 1};
  const SequenceRows prompt[] = {{0, kPrompt, 0, {&ids[0], 1}, kNoPage, 3}};
  const SequenceRows forks[] = {{0, 1, kPrompt - 1, {&ids[0], 1}, kNoPage, 0, 2},
                                {1, 1, kPrompt - 2, {&ids[1], 1}, ids[0], 0, 1}};
  step(prompt, 0, kPrompt);
  step(forks, kPrompt, 2);
  return operands.Read(output);
}

constexpr int kExercisedColumns = 1001;

Outcome NormAndGather(Backend& backend) {
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Matrix rows, operands.Normal(3, kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const Matrix weight, operands.Normal(1, kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const Matrix output, operands.Normal(2, kExercisedColumns));
  backend.RmsNorm(rows, weight.data, 1e-5F, rows);
  backend.GatherRows(rows, {{2, 0}}, output);
  return operands.Read(output);
}

Outcome ApplyAndJoin(Backend& backend) {
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Matrix operand, operands.Normal(4, kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const Matrix target, operands.Normal(4, kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const Matrix output, operands.Normal(4, int64_t{2} * kExercisedColumns));
  int64_t row = 0;
  for (const Elementwise operation :
       {Elementwise::kAdd, Elementwise::kSigmoidGate, Elementwise::kSiluGate, Elementwise::kTanh}) {
    backend.Apply(operation, operand.Rows(row, 1), 0.7F, target.Rows(row, 1));
    ++row;
  }
  backend.JoinRows(operand, target, output);
  return operands.Read(output);
}

// Any wrong id or count differs from the right one by more than the tolerance.
Outcome RouteAndMix(Backend& backend, bool by_merit) {
  constexpr int kTokens = 3;
  constexpr int kRoutedExperts = 6;
  constexpr int kChoices = kTokens * kUsedExperts;
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Matrix logits, operands.Normal(kTokens, kRoutedExperts));
  WEFT_ASSIGN_OR_RETURN(const Routes routes,
                        operands.RoutesTo(std::vector<int32_t>(kChoices), kUsedExperts));
  WEFT_ASSIGN_OR_RETURN(uint32_t* const counts,
                        operands.Copy(std::vector<uint32_t>(kRoutedExperts)));
  WEFT_ASSIGN_OR_RETURN(const Matrix outputs, operands.Normal(kChoices, kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const Matrix shared, operands.Normal(kTokens, kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const Matrix residual, operands.Normal(kTokens, kExercisedColumns));
  const RoutingRule rule = {kUsedExperts, true, true, shared.data, 3, 2, 2.5F};
  backend.Route(logits, by_merit ? rule : RoutingRule{kUsedExperts}, routes, counts);
  backend.ScatterRows(shared, {{5, 0, 2}}, outputs);
  backend.MixExperts({routes, outputs, shared, logits.data, 0.5F}, residual);
  WEFT_ASSIGN_OR_RETURN(std::vector<float> outcome, operands.Read(residual));
  std::vector<int32_t> integers(kChoices + kRoutedExperts);
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(integers));
  WEFT_RETURN_IF_ERROR(backend.Download(routes.experts, bytes.first(kChoices * sizeof(int32_t))));
  WEFT_RETURN_IF_ERROR(backend.Download(counts, bytes.subspan(kChoices * sizeof(int32_t))));
  for (const int32_t integer : integers) outcome.push_back(static_cast<float>(integer));
  return outcome;
}

// A token is spelt in bits, so that no tolerance hides a wrong one.
Outcome ChooseThrice(Backend& backend) {
  const SeenToken seen[] = {{3, 1}, {700, 2}, {9, kUnseen, 3}};
  const std::vector<uint8_t> allowed(DivideRoundingUp(kExercisedColumns, 8), 0x35);
  const ChoiceRequest requests[] = {
      {.draw = TokenDraw{.penalties = {.presence = -9}, .seen = seen}, .log_probabilities = 2},
      {.draw = TokenDraw{.temperature = 1, .uniform = 0.7, .allowed = allowed},
       .log_probabilities = 0},
      {.draw = TokenDraw{.temperature = 2, .top_k = 90, .top_p = 0.8F, .uniform = 0.4}}};
  Operands operands(backend);
  WEFT_ASSIGN_OR_RETURN(const Matrix logits,
                        operands.Normal(std::size(requests), kExercisedColumns));
  WEFT_ASSIGN_OR_RETURN(const auto results, backend.Choose(logits, requests));
  std::vector<float> outcome;
  for (const ChoiceResult& result : results) {
    outcome.push_back(result.chosen.log_probability);
    for (int bit = 1; bit < kExercisedColumns; bit *= 2)
      outcome.push_back((result.chosen.token & bit) != 0);
  }
  return outcome;
}

// The model's grouping of heads, but few of them. A latent head's group is large, and is cut too.
WorkspaceShape SmallShape(const KernelNeeds& needs) {
  const int kv_heads = std::min(needs.kv_heads, 2);
  const int group = kv_heads > 0 ? needs.heads / needs.kv_heads : 0;
  DeltaNetShape net = needs.delta_net;
  if (net.key_heads > 2) net.value_heads = 2 * net.group();
  net.key_heads = std::min(net.key_heads, 2);
  return {.rows = PagedAttention::kProbePositions,
          .input_columns = kExercisedColumns,
          .heads = needs.latent_size > 0 ? std::min(group, 3) : group * kv_heads,
          .kv_heads = kv_heads,
          .head_size = needs.head_size,
          .pages = DivideRoundingUp(PagedAttention::kProbePositions, kPageTokens),
          .vocabulary = kExercisedColumns,
          .experts = needs.expert_type ? kExercisedExperts : 0,
          .used_experts = needs.expert_type ? kUsedExperts : 0,
          .expert_columns = kExpertWidth,
          .kv_type = needs.kv_type,
          .latent_size = needs.latent_size,
          .delta_net = net};
}

}  // namespace

absl::StatusOr<Exercises> ProductExercises(Stream& stream, Path path, const KernelNeeds& needs) {
  Exercises exercises = {SmallShape(needs)};
  const Multiplier multiplier(stream, path, /*mul_mat_q=*/true, /*threads=*/1);
  for (const TensorType type : needs.types) {
    for (const Trial& trial : Multiplier::Trials(type)) {
      WorkspaceShape& shape = exercises.shape;
      shape.rows = std::max(shape.rows, trial.tokens);
      shape.input_columns = std::max(shape.input_columns, trial.weights.columns);
      exercises.list.push_back({multiplier.KernelName(trial.weights, trial.tokens),
                                [=](Backend& backend) { return MultiplyOnce(backend, trial); }});
    }
  }
  const TensorType type = needs.types.back();
  exercises.list.push_back({fmt::format("{} gated, in a graph", Name(type)),
                            [=](Backend& backend) { return ReplayProducts(backend, type); }});
  if (needs.latent_size > 0) {
    const int heads = exercises.shape.heads;
    for (const int tokens : {2, 21}) {
      exercises.list.push_back(
          {fmt::format("F16 heads for {} tokens", tokens),
           [=](Backend& backend) { return MultiplyHeads(backend, heads, tokens); }});
    }
  }
  if (!needs.expert_type) return exercises;

  // The trials have covered each type's products. These add the ways in which they get their work.
  for (const Residence residence : {Residence::kDevice, Residence::kHost}) {
    for (const int tokens : {2, 5, 21}) {
      exercises.list.push_back(
          {fmt::format("{} experts {} for {} tokens", Name(*needs.expert_type),
                       residence == Residence::kHost ? "in host memory" : "on the device", tokens),
           [=](Backend& backend) { return RunSomeExperts(backend, needs, residence, tokens); }});
    }
  }
  return exercises;
}

absl::StatusOr<Exercises> AttentionExercises(Stream& stream, Path path, const KernelNeeds& needs) {
  const WorkspaceShape shape = SmallShape(needs);
  if (shape.heads == 0) return Exercises{shape};
  PagedAttention attention(stream, path);
  WEFT_RETURN_IF_ERROR(attention.ReserveWorkspace(shape).status());
  Exercises exercises = {shape};
  for (const AttentionProbe& probe : attention.Probes()) {
    exercises.list.push_back({probe.kernels, [=](Backend& backend) {
                                return AttendOnce(backend, shape, probe, needs.limits_scores);
                              }});
  }
  return exercises;
}

absl::StatusOr<Exercises> RowExercises(Stream&, Path, const KernelNeeds& needs) {
  Exercises exercises = {SmallShape(needs),
                         {{"RmsNorm, MoveRows", NormAndGather},
                          {"Apply, JoinRows", ApplyAndJoin},
                          {"Choose", ChooseThrice}}};
  if (needs.expert_type) {
    for (const bool by_merit : {false, true}) {
      exercises.list.push_back({"RouteTokens, MixOutputs",
                                [=](Backend& backend) { return RouteAndMix(backend, by_merit); }});
    }
  }
  if (const DeltaNetShape net = exercises.shape.delta_net; net.value_heads > 0) {
    exercises.list.push_back(
        {fmt::format("AdvanceStates<{}>, KeepInputs, CopyStates", net.head_size),
         [=](Backend& backend) { return RunDeltaNetTwice(backend, net); }});
  }
  return exercises;
}

}  // namespace weft::cuda
