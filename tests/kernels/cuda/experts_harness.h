// A layer's experts on a GPU, and what each of them alone makes of every input.
#pragma once

#include <map>
#include <vector>

#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/harness.h"

namespace weft::testing::cuda_experts {

inline std::unique_ptr<CudaBackend> OnPath(cuda::Path path, bool mul_mat_q = true) {
  return Must(MakeCudaBackend(Must(cuda::DescribeGpu(0)), {path, path, mul_mat_q}));
}

struct LayerShape {
  int experts;
  int used;
  int tokens;  // At most.
  // Experts of such rows begin in the middle of strips.
  WeightShape gate = {TensorType::kQ4_0, 21, 32};
  WeightShape down = {TensorType::kF16, 19, 21};
  TensorType up_type = gate.type;
};

class Layer {
 public:
  using Stacks = std::vector<ExpertWeights>;
  struct Share {
    int first;
    int count;
    Residence residence = Residence::kDevice;
  };

  Layer(cuda::Path path, const LayerShape& shape, Random& random)
      : shape_(shape),
        backend_(OnPath(path)),
        gates_(RandomStack(shape.gate.type, shape.gate, random)),
        ups_(RandomStack(shape.up_type, shape.gate, random)),
        downs_(RandomStack(shape.down.type, shape.down, random)),
        input_(shape.tokens, shape.gate.columns, random, 0.2F),
        device_input_(backend_->stream(), input_.view()) {
    Must(backend_->ReserveWorkspace(workspace()));
  }

  CudaBackend& backend() { return *backend_; }
  ConstMatrix input() const { return input_.view(); }
  FileMatrix downs() const {
    return {{shape_.down.type, shape_.experts * shape_.down.rows, shape_.down.columns}, downs_};
  }
  WorkspaceShape workspace() const {
    return {.rows = shape_.tokens,
            .input_columns = std::max(shape_.gate.columns, shape_.down.columns),
            .experts = shape_.experts,
            .used_experts = shape_.used};
  }

  ExpertWeights Load(Backend& backend, const Share& share) const {
    const auto load = [&](const std::vector<std::byte>& stack, TensorType type, WeightShape shape) {
      const size_t bytes = stack.size() / shape_.experts;
      return Must(LoadRepeating(backend,
                                {type, shape.rows, shape.columns, share.count, share.residence},
                                {&stack[share.first * bytes], share.count * bytes}));
    };
    return {share.first, load(gates_, shape_.gate.type, shape_.gate),
            load(ups_, shape_.up_type, shape_.gate), load(downs_, shape_.down.type, shape_.down)};
  }
  Stacks Load(const std::vector<Share>& shares) const {
    Stacks stacks;
    for (const Share& share : shares) stacks.push_back(Load(*backend_, share));
    return stacks;
  }

  // Rows that no stack writes are kUntouched.
  Guarded Run(const Stacks& stacks, const std::vector<int32_t>& choices, int used) {
    cuda::Stream& stream = backend_->stream();
    const Buffer ids = ToDevice<int32_t>(stream, choices);
    const Routes routes = {reinterpret_cast<int32_t*>(ids.get()), nullptr,
                           std::ssize(choices) / used, used};
    const OnDevice inner(stream, routes.choices(), shape_.gate.rows);
    const OnDevice outputs(stream, Untouched(routes.choices()).view());
    for (const ExpertWeights& stack : stacks) {
      backend_->RunExperts(device_input_.view().Rows(0, routes.tokens), routes, stack, inner.view(),
                           outputs.view());
    }
    return outputs.Read();
  }

  // Whether Run gives the bits of GatedMatMul and MatMul.
  ::testing::AssertionResult Matches(const Stacks& stacks, const std::vector<int32_t>& choices,
                                     int used) {
    Guarded expected = Untouched(std::ssize(choices));
    for (int i = 0; i < std::ssize(choices); ++i) {
      const auto holds = [&](const ExpertWeights& stack) {
        return choices[i] >= stack.first && choices[i] < stack.first + stack.count();
      };
      if (std::ranges::none_of(stacks, holds)) continue;
      std::copy_n(Alone(choices[i]).Row(i / used), shape_.down.rows, expected.Row(i));
    }
    return SameBits(Run(stacks, choices, used).view(), expected.view());
  }

 private:
  static constexpr float kUntouched = 12345;

  std::vector<std::byte> RandomStack(TensorType type, WeightShape shape, Random& random) const {
    return RandomBlocks(type, shape_.experts * shape.rows * shape.columns, random);
  }

  Guarded Untouched(int64_t rows) const {
    Guarded matrix(rows, shape_.down.rows);
    matrix.Fill(kUntouched);
    return matrix;
  }

  const Guarded& Alone(int expert) {
    if (const auto found = alone_.find(expert); found != alone_.end()) return found->second;
    const ExpertWeights weights = Load(*backend_, {expert, 1});
    const OnDevice inner(backend_->stream(), shape_.tokens, shape_.gate.rows);
    const OnDevice output(backend_->stream(), shape_.tokens, shape_.down.rows);
    backend_->GatedMatMul({device_input_.view()}, weights.gate, weights.up, Activation::kSilu,
                          inner.view());
    backend_->MatMul({inner.view()}, {{Product{&weights.down, output.view()}}});
    return alone_.emplace(expert, output.Read()).first->second;
  }

  const LayerShape shape_;
  const std::unique_ptr<CudaBackend> backend_;
  const std::vector<std::byte> gates_;
  const std::vector<std::byte> ups_;
  const std::vector<std::byte> downs_;
  const Guarded input_;
  const OnDevice device_input_;
  std::map<int, Guarded> alone_;
};

// Each token's are different ones of `among`.
inline std::vector<int32_t> RandomChoices(int tokens, int used, std::vector<int32_t> among,
                                          Random& random) {
  std::vector<int32_t> choices;
  for (int token = 0; token < tokens; ++token) {
    std::ranges::shuffle(among, random);
    choices.insert(choices.end(), among.begin(), among.begin() + used);
  }
  return choices;
}

class ExpertsFixture : public ::testing::Test {
 protected:
  Random random_{1};
  const std::vector<cuda::Path> paths_ = Paths(*OpenStream());
};

}  // namespace weft::testing::cuda_experts
