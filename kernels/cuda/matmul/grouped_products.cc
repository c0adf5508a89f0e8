#include "kernels/cuda/matmul/grouped_products.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/cuda/runtime/launch.h"

namespace weft::cuda::matmul {

absl::StatusOr<int64_t> GroupedProducts::ReserveWorkspace(const WorkspaceShape& shape) {
  if (shape.experts > kMostExperts) {
    return Unimplemented("no CUDA kernel routes among {} experts: the limit is {}", shape.experts,
                         kMostExperts);
  }
  shape_ = shape;
  const int64_t choices = shape.rows * shape.used_experts;
  const int64_t routed = MostRoutedSlots(card_.path, choices, shape.experts);
  int64_t of_heads = 0;
  if (shape.latent_size > 0 && shape.heads > 0) {
    const int64_t tokens = std::min(shape.rows, HeadPassTokens(card_.path, shape.heads));
    of_heads = GroupHeads(card_.path, tokens, shape.heads).slots();
  }
  most_slots_ = std::max(routed, of_heads);
  most_chunks_ = std::max(routed * DepthOf(shape.expert_columns).chunks,
                          of_heads * DepthOf(shape.head_size).chunks);
  if (most_slots_ == 0) return 0;

  const int64_t groups = most_slots_ / kOctet;
  const int64_t bucket_bytes = groups * sizeof(Group) + (choices + most_slots_) * sizeof(int32_t);
  WEFT_ASSIGN_OR_RETURN(bucket_memory_, stream_.Allocate(bucket_bytes));
  buckets_.groups = reinterpret_cast<Group*>(bucket_memory_.get());
  buckets_.slot_of_choice = reinterpret_cast<int32_t*>(buckets_.groups + groups);
  buckets_.choice_of_slot = buckets_.slot_of_choice + choices;
  if (shape.experts == 0) return bucket_bytes;
  band_bytes_ = BandBytes(routed, shape.expert_columns);
  WEFT_ASSIGN_OR_RETURN(band_, stream_.Allocate(band_bytes_));
  return bucket_bytes + band_bytes_;
}

Assignment GroupedProducts::Assign(const Routes& routes, const ExpertWeights& experts) {
  WEFT_CHECK(routes.choices() <= shape_.rows * shape_.used_experts &&
             experts.count() <= shape_.experts);
  const Choices choices = {routes.experts, static_cast<int>(routes.choices()), experts.first,
                           experts.count()};
  // Whole routes spread over the layer's experts. Any others were picked out for this stack.
  const int spread = routes.used == shape_.used_experts ? shape_.experts : experts.count();
  Assignment assignment = {.rows = choices.count, .used = routes.used, .buckets = buckets_};
  if (choices.count <= std::min(kMostUnsortedChoices, spread)) {
    assignment.grouping = {kOctet, choices.count};
    assignment.unsorted = choices;
    return assignment;
  }
  assignment.grouping =
      GroupRouted(card_.path, routes.tokens, routes.used, spread, choices.experts);
  Launch(stream_, card_.path, SortKernel(choices.experts), {},
         {choices, buckets_, assignment.grouping.groups, assignment.grouping.group_tokens});
  return assignment;
}

Assignment GroupedProducts::AssignHeads(int64_t tokens, int heads) const {
  WEFT_CHECK(shape_.latent_size > 0 && heads == shape_.heads);
  return {.grouping = GroupHeads(card_.path, tokens, heads),
          .rows = static_cast<int>(tokens * heads),
          .used = heads,
          .buckets = buckets_,
          .heads = heads};
}

// The host does not know how many groups have tokens, so it splits no tile.
void GroupedProducts::Multiply(const Prepared& input, std::span<const Term> terms, bool paired) {
  const ProductLaunch launch(input, terms, paired);
  // A GPU need not cache host memory, so each group that read an expert there would use the bus.
  const Assignment& assignment = input.assignment;
  const int group_tokens = assignment.grouping.group_tokens;
  const bool streams_once =
      assignment.rows / assignment.used <= group_tokens && group_tokens <= kMostFewTokens;
  if (launch.arguments.on_host && !streams_once) return MultiplyInBands(launch, terms);
  launch.Queue(stream_, card_, {});
}

// Each band's chosen experts are copied to the device, and multiplied there.
void GroupedProducts::MultiplyInBands(ProductLaunch launch, std::span<const Term> terms) {
  ProductArguments& product = launch.arguments;
  const int count = static_cast<int>(terms.size());
  const int experts = product.experts;
  const int strips = launch.strips / count;
  const int64_t room_strips = band_bytes_ / count / product.strip_bytes;
  const Band band = PlanBand(experts, strips, room_strips);
  FetchArguments fetch = {};
  for (int i = 0; i < count; ++i) {
    fetch.stacks[i] = product.operands[i].strips;
    product.operands[i].strips = fetch.rooms[i] = &band_[i * room_strips * product.strip_bytes];
  }
  product.on_host = false;

  for (int expert = 0; expert < experts; expert += band.experts) {
    product.first_expert = expert;
    product.experts = std::min(band.experts, experts - expert);
    for (int strip = 0; strip < strips; strip += band.strips) {
      for (Operand& operand : std::span(product.operands, count)) {
        operand.first_strip = -strip;
        // An expert that needs no spare strip reads its last one again in that place.
        operand.first_held = std::min(expert * operand.rows / kStripRows + strip,
                                      ((expert + 1) * operand.rows - 1) / kStripRows);
      }
      launch.strips = count * std::min(band.strips, strips - strip);
      fetch.product = product;
      Launch(stream_, card_.path, FetchKernel(), {launch.strips, product.experts}, fetch);
      launch.Queue(stream_, card_, {});
    }
  }
}

}  // namespace weft::cuda::matmul
