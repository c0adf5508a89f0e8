#include "kernels/cpu/cpu_backend.h"

#include "base/status.h"
#include "base/thread_pool.h"
#include "fmt/ranges.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/delta_net.h"
#include "kernels/cpu/expert_multiplier.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/routing.h"
#include "kernels/host/host_backend.h"
#include "kernels/routing_math.h"

namespace weft {
namespace {

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(const cpu::KernelTable& kernels, const CpuOptions& options)
      : HostBackend(kernels.logits),
        kernels_(kernels),
        pool_(options.threads),
        multiplier_(kernels, pool_, options.mul_mat_q),
        expert_multiplier_(kernels, pool_, options.mul_mat_q),
        attention_(kernels, pool_) {}

  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape) override {
    WEFT_RETURN_IF_ERROR(cpu::CheckDeltaNet(shape.delta_net));
    WEFT_ASSIGN_OR_RETURN(const int64_t attention_bytes, attention_.ReserveWorkspace(shape));
    WEFT_ASSIGN_OR_RETURN(const int64_t product_bytes, multiplier_.ReserveWorkspace(shape));
    WEFT_ASSIGN_OR_RETURN(const int64_t expert_bytes, expert_multiplier_.ReserveWorkspace(shape));
    return attention_bytes + product_bytes + expert_bytes;
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override { return cpu::MapMemory(bytes); }

  absl::StatusOr<Weights> LoadWeights(const WeightShape& shape, WeightSource source) override {
    return multiplier_.Load(shape, source);
  }

  void RmsNorm(ConstMatrix input, const float* weight, float epsilon, Matrix output) override {
    cpu::ParallelRanges(pool_, input.rows, input.columns / 2, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        kernels_.rms_norm(input.Row(row), weight, epsilon, input.columns, output.Row(row));
      }
    });
  }

  void Apply(Elementwise operation, ConstMatrix operand, float scale, Matrix target) override {
    cpu::ParallelRanges(pool_, target.rows, target.columns, [&](int64_t begin, int64_t end) {
      kernels_.apply(operation, operand.Row(begin), scale, (end - begin) * target.columns,
                     target.Row(begin));
    });
  }

  void MatMul(const ProductInput& input, std::span<const Product> products) override {
    multiplier_.Multiply(Normed(input), products);
  }

  void GatedMatMul(const ProductInput& input, const Weights& gate, const Weights& up,
                   Activation activation, Matrix output) override {
    multiplier_.MultiplyGated(Normed(input), gate, up, activation, output);
  }

  void HeadMatMul(ConstMatrix input, const Weights& stack, Matrix output) override {
    expert_multiplier_.MultiplyHeads(input, stack, output);
  }

  void Route(ConstMatrix logits, const RoutingRule& rule, const Routes& routes,
             uint32_t* counts) override {
    cpu::Route(pool_, logits, rule, routes, counts);
  }

  void RunExperts(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                  Matrix inner, Matrix outputs) override {
    expert_multiplier_.Run(input, routes, experts, inner, outputs);
  }

  void MixExperts(const Mixture& mixture, Matrix residual) override {
    const int64_t token_cost = mixture.routes.used * residual.columns / 4;
    cpu::ParallelRanges(pool_, residual.rows, token_cost, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        const float factor = mixture.shared_gates ? Sigmoid(mixture.shared_gates[token]) : 1;
        kernels_.mix(mixture, token, factor, residual.Row(token));
      }
    });
  }

  void RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                    const KvCache& cache) override {
    CopyPages(cache);
    attention_.RopeAndStore(BatchOf(cache), rope, queries, keys, values, cache);
  }

  void Attention(ConstMatrix queries, const KvCache& cache, const AttentionScores& scores,
                 Matrix output) override {
    attention_.Attend(BatchOf(cache), queries, cache, scores, output);
  }

  void RunDeltaNet(const DeltaNet& layer, const DeltaNetInputs& inputs, Matrix output) override {
    CopyStates(layer);
    cpu::RunDeltaNet(kernels_, pool_, trail(), layer, inputs, output);
  }

  int64_t PagesRead() const override { return attention_.pages_read(); }

 private:
  const cpu::KernelTable& kernels_;
  ThreadPool pool_;
  cpu::Multiplier multiplier_;
  cpu::ExpertMultiplier expert_multiplier_;
  cpu::PagedAttention attention_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(const CpuOptions& options) {
  if (options.threads < 1) return InvalidArgument("cannot compute on {} threads", options.threads);
  std::vector<std::string_view> names;
  for (const InstructionSet& set : UsableInstructionSets()) {
    if (options.instruction_set.empty() || options.instruction_set == set.name) {
      return std::make_unique<CpuBackend>(*set.kernels, options);
    }
    names.push_back(set.name);
  }
  return FailedPrecondition("this processor has no instruction set \"{}\": it has {}",
                            options.instruction_set, fmt::join(names, ", "));
}

}  // namespace weft
