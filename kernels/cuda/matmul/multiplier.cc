#include "kernels/cuda/matmul/multiplier.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/thread_pool.h"
#include "kernels/cuda/matmul/cublas_products.h"
#include "kernels/cuda/matmul/grouped_products.h"
#include "kernels/cuda/matmul/launches.h"
#include "kernels/cuda/matmul/loader.h"

namespace weft::cuda {
namespace {

bool CanShareLaunch(const Weights& a, const Weights& b) {
  return a.shape.type == b.shape.type && a.shape.residence == b.shape.residence;
}

}  // namespace

using matmul::Combine;
using matmul::Prepared;
using matmul::Term;

struct Multiplier::State {
  State(Stream& stream, Path path, bool mul_mat_q, int threads)
      : stream(stream),
        card{path, stream.gpu().multiprocessors, stream.gpu().shared_bytes_per_block},
        mul_mat_q(mul_mat_q),
        pool(threads) {}

  // cuBLAS takes the layout of few tokens, however many there are.
  Prepared PrepareDense(const ProductInput& input) {
    const int tokens = static_cast<int>(input.rows.rows);
    const matmul::Grouping grouping =
        mul_mat_q ? matmul::GroupDense(card.path, tokens) : matmul::Grouping{1, tokens};
    return Prepare(stream, card.path, input, {grouping, tokens}, slots);
  }

  void Multiply(const Prepared& input, std::span<const Term> terms, bool paired = false) {
    if (input.assignment.buckets.groups != nullptr) {
      grouped.Multiply(input, terms, paired);
    } else if (mul_mat_q) {
      matmul::ProductLaunch(input, terms, paired)
          .Queue(stream, card, std::span(partials.get(), partial_bytes));
    } else {
      for (const Term& term : terms) cublas->Multiply(input, term);
    }
  }

  // Gates of another type pass through the output, which keeps their bits.
  void MultiplyGated(const Prepared& input, const Term& gate, Term up, Activation activation) {
    up.combine = Combine::kGate;
    up.activation = activation;
    const Term terms[] = {gate, up};
    if (CanShareLaunch(*gate.weights, *up.weights)) return Multiply(input, terms, /*paired=*/true);
    for (const Term& term : terms) Multiply(input, {&term, 1});
  }

  Stream& stream;
  const matmul::Card card;
  const bool mul_mat_q;
  ThreadPool pool;

  matmul::Slots slots;
  Buffer partials;
  int64_t partial_bytes = 0;
  std::unique_ptr<matmul::CublasProducts> cublas;
  matmul::GroupedProducts grouped{stream, card};
};

Multiplier::Multiplier(Stream& stream, Path path, bool mul_mat_q, int threads)
    : state_(std::make_unique<State>(stream, path, mul_mat_q, threads)) {}

Multiplier::~Multiplier() = default;

absl::StatusOr<int64_t> Multiplier::ReserveWorkspace(const WorkspaceShape& shape) {
  State& state = *state_;
  WEFT_ASSIGN_OR_RETURN(int64_t bytes, state.grouped.ReserveWorkspace(shape));
  const int64_t dense = matmul::GroupDense(state.card.path, shape.rows).slots();
  const int64_t routed = state.grouped.most_slots();
  const int64_t chunks =
      std::max(dense * matmul::DepthOf(shape.input_columns).chunks, state.grouped.most_chunks());
  WEFT_ASSIGN_OR_RETURN(const int64_t slot_bytes,
                        state.slots.Reserve(state.stream, std::max(dense, routed), chunks));
  bytes += slot_bytes;
  if (!state.mul_mat_q) {
    WEFT_ASSIGN_OR_RETURN(state.cublas, matmul::CublasProducts::Create(state.stream, shape));
    return bytes + state.cublas->workspace_bytes();
  }
  state.partial_bytes = matmul::PartialBytes(state.card, shape.rows, shape.input_columns);
  WEFT_ASSIGN_OR_RETURN(state.partials, state.stream.Allocate(state.partial_bytes));
  return bytes + state.partial_bytes;
}

absl::StatusOr<Weights> Multiplier::Load(const WeightShape& shape, WeightSource source) {
  return matmul::LoadMatrix(state_->stream, state_->pool, shape, source);
}

// Neighbours of one type share a launch.
void Multiplier::Multiply(const ProductInput& input, std::span<const Product> products) {
  if (input.rows.rows == 0) return;
  const Prepared prepared = state_->PrepareDense(input);
  Term terms[matmul::kMostOperands];
  size_t count = 0;
  for (size_t i = 0; i < products.size(); ++i) {
    const auto& [weights, output, bias, accumulate, scale] = products[i];
    terms[count++] = {weights, output, bias, accumulate ? Combine::kAdd : Combine::kStore, scale};
    if (count == matmul::kMostOperands || i + 1 == products.size() ||
        !CanShareLaunch(*weights, *products[i + 1].weights)) {
      state_->Multiply(prepared, {terms, std::exchange(count, 0)});
    }
  }
}

void Multiplier::MultiplyGated(const ProductInput& input, const Weights& gate, const Weights& up,
                               Activation activation, Matrix output) {
  if (output.rows == 0) return;
  state_->MultiplyGated(state_->PrepareDense(input), {&gate, output}, {&up, output}, activation);
}

void Multiplier::MultiplyHeads(ConstMatrix input, const Weights& stack, Matrix output) {
  State& state = *state_;
  const WeightShape& shape = stack.shape;
  const int64_t most_tokens = matmul::HeadPassTokens(state.card.path, shape.matrices);
  for (int64_t first = 0; first < input.rows; first += most_tokens) {
    const int64_t tokens = std::min(most_tokens, input.rows - first);
    const Prepared parts =
        Prepare(state.stream, state.card.path, {input.Rows(first, tokens).Reshaped(shape.columns)},
                state.grouped.AssignHeads(tokens, shape.matrices), state.slots);
    const Term term = {&stack, output.Rows(first, tokens).Reshaped(shape.rows)};
    state.Multiply(parts, {&term, 1});
  }
}

void Multiplier::RunExperts(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                            Matrix inner, Matrix outputs) {
  if (routes.choices() == 0) return;
  State& state = *state_;
  const matmul::Assignment assignment = state.grouped.Assign(routes, experts);
  const auto prepare = [&](ConstMatrix rows) {
    return Prepare(state.stream, state.card.path, {rows}, assignment, state.slots);
  };
  WEFT_CHECK(input.rows == routes.tokens);
  state.MultiplyGated(prepare(input), {&experts.gate, inner, experts.gate_biases},
                      {&experts.up, inner, experts.up_biases}, experts.activation);
  const Term down = {&experts.down, outputs, experts.down_biases};
  state.Multiply(prepare(inner), {&down, 1});
}

// A whole tile and a part, two segments deep, for each width of group. Then segments that are
// longer than a round of registers and than a ring, in a product that any card splits.
std::vector<Trial> Multiplier::Trials(TensorType type) {
  std::vector<Trial> trials;
  for (const int tokens : {3, 11, 19, 35, 67}) trials.push_back({{type, 136, 768}, tokens});
  for (const int tokens : {3, 19}) trials.push_back({{type, 24, 8448}, tokens});
  return trials;
}

std::string Multiplier::KernelName(const WeightShape& weights, int64_t tokens) const {
  if (!state_->mul_mat_q) return fmt::format("{} dequantized for cuBLAS", Name(weights.type));
  const int width = matmul::GroupDense(state_->card.path, tokens).group_tokens;
  return fmt::format("{} {} of {} tokens", Name(weights.type),
                     width <= matmul::kMostFewTokens ? "strips" : "tiles", width);
}

}  // namespace weft::cuda
