#include "kernels/cuda/matmul/launches.h"

#include <bit>
#include <limits>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/runtime/launch.h"

namespace weft::cuda::matmul {
namespace {

ProductKernel ChooseKernel(const Placement& placement, Path path, int group_tokens) {
  const FormatKernels kernels = placement.format.kernels();
  const int doublings = std::countr_zero<uint32_t>(group_tokens / kOctet);
  if (group_tokens > kMostFewTokens) {
    return path == Path::kHopper ? kernels.hopper_tiles[doublings - 2]
                                 : kernels.portable_tiles[doublings - 2];
  }
  ProductKernel kernel = kernels.few_tokens[doublings];
  kernel.threads = placement.depth.segments * kWarpLanes;
  return kernel;
}

// An expert that does not begin with a strip may touch one more.
int StripsOf(const Operand& operand, int experts) {
  const bool straddles = experts > 1 && operand.rows % kStripRows != 0;
  return DivideRoundingUp(operand.rows, kStripRows) + (straddles ? 1 : 0);
}

Gate GateOf(Activation activation) {
  if (activation == Activation::kClampedSilu) return {kClampedSlope, 0, 1, kClampedLimit};
  constexpr float kNoLimit = std::numeric_limits<float>::infinity();
  if (activation == Activation::kGelu) return {kGeluLinear, kGeluCubic, 0, kNoLimit};
  return {1, 0, 0, kNoLimit};
}

}  // namespace

absl::StatusOr<int64_t> Slots::Reserve(Stream& stream, int64_t most_slots, int64_t most_chunks) {
  count = most_slots;
  chunks = most_chunks;
  // The form for few tokens reads ahead.
  const int64_t value_bytes = (chunks + 1) * kTokenChunkBytes;
  const int64_t factor_bytes = count * sizeof(float);
  WEFT_ASSIGN_OR_RETURN(values, stream.Allocate(value_bytes));
  WEFT_ASSIGN_OR_RETURN(factors, stream.Allocate(factor_bytes));
  return value_bytes + factor_bytes;
}

Prepared Prepare(Stream& stream, Path path, const ProductInput& input, const Assignment& assignment,
                 const Slots& slots) {
  const ConstMatrix rows = input.rows;
  const int chunks = DepthOf(rows.columns).chunks;
  const int64_t filled = assignment.grouping.slots();
  WEFT_CHECK(filled <= slots.count && filled * chunks <= slots.chunks);
  const Activations activations = {slots.values.get(),
                                   reinterpret_cast<float*>(slots.factors.get()),
                                   assignment.grouping.group_tokens};
  const int count = static_cast<int>(rows.rows);
  Launch(stream, path, PrepareKernel(chunks), {count, assignment.rows / count},
         {.input = rows.data,
          .norm_weight = input.norm_weight,
          .buckets = assignment.buckets,
          .unsorted = assignment.unsorted,
          .heads = assignment.heads,
          .activations = activations,
          .columns = static_cast<int>(rows.columns),
          .chunks = chunks,
          .norm_epsilon = input.norm_epsilon});
  return {assignment, activations, rows.columns};
}

Operand OperandOf(const Term& term, const Prepared& input) {
  const auto& [shape, data] = *term.weights;
  WEFT_CHECK(shape.columns == input.columns && term.output.rows == input.assignment.rows &&
             shape.rows == term.output.columns);
  return {.strips = data.get(),
          .row_factors = reinterpret_cast<float*>(data.get() + Placement(shape).factors_offset()),
          .bias = term.bias,
          .output = term.output.data,
          .scale = term.scale,
          .rows = static_cast<int>(term.output.columns),
          .combine = term.combine,
          .gate = GateOf(term.activation)};
}

ProductLaunch::ProductLaunch(const Prepared& input, std::span<const Term> terms, bool paired)
    : placement(terms[0].weights->shape),
      arguments{.paired = paired,
                .on_host = terms[0].weights->shape.residence == Residence::kHost,
                .activations = input.activations,
                .buckets = input.assignment.buckets,
                .depth = placement.depth,
                .strip_bytes = placement.strip_bytes,
                .tokens = input.assignment.rows,
                .groups = input.assignment.grouping.groups,
                .experts = terms[0].weights->shape.matrices} {
  for (Operand& operand : arguments.operands) operand.first_strip = std::numeric_limits<int>::max();
  for (size_t i = 0; i < terms.size(); ++i) {
    arguments.operands[i] = OperandOf(terms[i], input);
    arguments.operands[i].first_strip = paired ? 0 : strips;
    strips += StripsOf(arguments.operands[i], arguments.experts);
  }
}

void ProductLaunch::Queue(Stream& stream, const Card& card, std::span<std::byte> partials) const {
  const int group_tokens = arguments.activations.group_tokens;
  // Tiles come by asynchronous copies, which are kept away from host memory.
  WEFT_CHECK(!arguments.on_host || group_tokens <= kMostFewTokens);
  const Plan plan = PlanProduct(card, {{group_tokens, arguments.groups},
                                       placement.depth,
                                       strips,
                                       placement.format.span_bytes,
                                       arguments.paired,
                                       std::ssize(partials)});
  ProductArguments planned = arguments;
  planned.split = {reinterpret_cast<Floats<4>*>(partials.data()), plan.whole_tiles,
                   plan.blocks_per_tile, plan.segments_per_block};
  Launch(stream, card.path, ChooseKernel(placement, card.path, group_tokens), plan.grid, planned);
  if (plan.split_tiles > 0) {
    Launch(stream, card.path, AddSegmentsKernel(), {plan.split_tiles, group_tokens / kOctet},
           planned);
  }
}

}  // namespace weft::cuda::matmul
