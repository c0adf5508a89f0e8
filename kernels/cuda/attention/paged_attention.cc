#include "kernels/cuda/attention/paged_attention.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "base/status.h"
#include "base/units.h"
#include "fmt/format.h"
#include "kernels/cuda/runtime/launch.h"

namespace weft::cuda {
namespace {

using attention::Form;

// For partial results and the items that write them. At 32 heads of 128, it splits 960,000 keys.
constexpr int64_t kSplitBudget = 60 * kMiB;
// A small shape gets only enough to split its pages for this many rows.
constexpr int64_t kMostSplitRows = 16;

absl::Status CheckHeads(const WorkspaceShape& shape) {
  if (std::ranges::count(attention::kHeadSizes, shape.head_size) == 0) {
    return Unimplemented("no CUDA attention kernel for head size {}: it takes {}", shape.head_size,
                         fmt::join(attention::kHeadSizes, ", "));
  }
  if (shape.kv_heads <= 0 || shape.heads <= 0 || shape.heads % shape.kv_heads != 0) {
    return InvalidArgument("{} query heads cannot share {} KV heads equally", shape.heads,
                           shape.kv_heads);
  }
  return absl::OkStatus();
}

// A multiprocessor has what a block may ask for, and the 1 KiB that each block takes unasked.
int ResidentBlocks(const Gpu& gpu, const attention::AttendKernel& attend) {
  const int fitting = (gpu.shared_bytes_per_block + 1024) / (attend.kernel.shared_bytes + 1024);
  return gpu.multiprocessors * std::clamp(fitting, 1, attend.most_resident);
}

}  // namespace

absl::StatusOr<int64_t> PagedAttention::ReserveWorkspace(const WorkspaceShape& shape) {
  if (shape.heads == 0) return 0;
  WEFT_RETURN_IF_ERROR(CheckHeads(shape));
  shape_ = shape;
  limits_.heads = {shape.heads, shape.kv_heads, shape.head_size};
  for (const Form form : attention::kForms) {
    const attention::AttendKernel attend =
        FindAttendKernel(path_, form, shape.head_size, shape.kv_type);
    attend_[form] = attend.kernel;
    limits_.tile_queries[form] = attend.tile_queries;
    limits_.least_queries[form] = attend.least_queries;
    limits_.resident_blocks[form] = ResidentBlocks(stream_.gpu(), attend);
  }

  const int64_t sum_bytes = int64_t{shape.heads} * shape.head_size * sizeof(float);
  const int64_t partial_bytes = sum_bytes + shape.heads * sizeof(Floats<2>);
  const int64_t item_bytes =
      MostTiles(limits_, std::ssize(attention::kForms)) * sizeof(attention::WorkItem);
  const int64_t partials = std::min(
      kSplitBudget / (partial_bytes + item_bytes),
      std::min(shape.rows, kMostSplitRows) * DivideRoundingUp(shape.pages, attention::kSplitPages));
  limits_.partials = static_cast<int>(partials);

  const int64_t items = MostTiles(limits_, shape.rows + std::ssize(attention::kForms) * partials);
  const int64_t step_bytes = attention::StepLayout(shape.rows, 0, {items, 0}, shape.pages).bytes;
  const int64_t sums_offset = RoundUp(step_bytes, 256);
  const int64_t bytes = sums_offset + partials * partial_bytes;
  WEFT_ASSIGN_OR_RETURN(workspace_, stream_.Allocate(bytes));
  partials_ = {At<float>(sums_offset), At<Floats<2>>(sums_offset + partials * sum_bytes)};

  plan_.Reserve(shape.rows, items, shape.pages);
  upload_.reserve(step_bytes);
  return bytes;
}

void PagedAttention::SetBatch(Batch batch) {
  PlanStep(limits_, batch, plan_);
  WEFT_CHECK(plan_.rows() <= shape_.rows && std::ssize(plan_.tables) <= shape_.pages);
  layout_ = PackStep(plan_, upload_);
  stream_.Upload(upload_, workspace_.get());
}

void PagedAttention::RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                                  const KvCache& cache) {
  if (plan_.rows() == 0) return;
  WEFT_CHECK(cache.type == shape_.kv_type);
  const auto* destinations = At<attention::Destination>(layout_.destinations);
  if (plan_.copies) {
    const Kernel<attention::CopyArguments> copy = attention::CopyPagesKernel();
    const auto groups = static_cast<int>(
        DivideRoundingUp(cache.page_bytes() / attention::kCopiedBytes, copy.threads));
    Launch(stream_, path_, copy, {plan_.rows(), groups},
           {destinations, cache.data, cache.page_bytes()});
  }

  const bool fused = cache.type == KvType::kF16;
  const Kernel<attention::RopeArguments> kernel = attention::RopeAndStoreKernel();
  const int threads = (shape_.heads + shape_.kv_heads) * shape_.head_size / 2;
  Launch(stream_, path_, kernel, {plan_.rows(), DivideRoundingUp(threads, kernel.threads)},
         {.destinations = destinations,
          .angles = rope.angles.data,
          .queries = queries.data,
          .keys = keys.data,
          .values = values.data,
          .cache = fused ? cache.data : nullptr,
          .heads = limits_.heads,
          .pairs = static_cast<int>(rope.angles.columns / 2),
          .adjacent = rope.pairing == RopePairing::kAdjacent});
  if (fused) return;

  const Kernel<attention::QuantizeArguments> store = attention::QuantizeAndStoreKernel();
  const int blocks = shape_.kv_heads * KvBlocks(shape_.head_size);
  Launch(stream_, path_, store, {plan_.rows(), DivideRoundingUp(blocks, store.threads)},
         {destinations, keys.data, values.data, cache.data, cache.type, limits_.heads});
}

void PagedAttention::Attend(ConstMatrix queries, const KvCache& cache,
                            const AttentionScores& scores, Matrix output) {
  const int window = scores.window > 0 ? scores.window : std::numeric_limits<int>::max();
  const double scale = scores.soft_cap == 0 ? scores.scale : 2.0 * scores.scale / scores.soft_cap;
  const auto run = [&](Form form, attention::Round round) {
    if (plan_.items[form].empty()) return;
    Launch(stream_, path_, attend_[form], {AttendBlocks(form)},
           {.step = At<attention::StepHeader>(0),
            .items = At<attention::WorkItem>(layout_.items[form]),
            .queries = queries.data,
            .cache = cache.data,
            .type = cache.type,
            .output = output.data,
            .partials = partials_,
            .round = round,
            .heads = limits_.heads,
            .window = window,
            .scale = static_cast<float>(scale * std::numbers::log2e),
            .cap = static_cast<float>(scores.soft_cap * std::numbers::log2e)});
    MergeSplits(form, round, window, output);
  };
  run(Form::kNarrow, {});
  for (attention::Round round = {0, plan_.round_splits}; round.index < plan_.rounds;
       ++round.index) {
    // The first also does the items that are not split.
    if (round.index == 0 || !RoundIsBeforeWindow(round, window)) run(Form::kWide, round);
  }
}

void PagedAttention::MergeSplits(Form form, attention::Round round, int window, Matrix output) {
  const int rows =
      plan_.replayable ? plan_.rows() : static_cast<int>(plan_.split_rows[form].size());
  if (rows == 0) return;
  const Kernel<attention::MergeArguments> merge = attention::MergeSplitsKernel();
  Launch(stream_, path_, merge,
         {rows, DivideRoundingUp(shape_.heads * shape_.head_size, merge.threads)},
         {.step = At<attention::StepHeader>(0),
          .form = form,
          .rows = At<attention::SplitRow>(layout_.split_rows[form]),
          .round = round,
          .partials = partials_,
          .output = output.data,
          .heads = limits_.heads,
          .window = window});
}

bool PagedAttention::RoundIsBeforeWindow(attention::Round round, int window) const {
  const int last_key = (round.index + 1) * round.splits * attention::kSplitKeys - 1;
  return std::ranges::all_of(plan_.split_rows[Form::kWide], [&](const attention::SplitRow& row) {
    return row.position - last_key >= window;
  });
}

// One for each task, unless the launch may be replayed. Then there is one for each that is certain,
// and at least enough to fill the GPU with splits.
int PagedAttention::AttendBlocks(Form form) const {
  if (!plan_.replayable) return static_cast<int>(plan_.items[form].size()) * shape_.kv_heads;
  return std::max(static_cast<int>(MostTiles(limits_, plan_.rows())) * shape_.kv_heads,
                  limits_.resident_blocks[form]);
}

// The wide one has a full tile and then a row, for which a warpgroup is idle. Its nine pages are
// too few for any GPU to divide, and go round the longest ring twice. The narrow one's first split
// goes round its ring too.
std::vector<AttentionProbe> PagedAttention::Probes() const {
  const int wide_rows =
      DivideRoundingUp(limits_.tile_queries[Form::kWide], shape_.heads / shape_.kv_heads) + 1;
  return {{fmt::format("{}<{}>", attend_[Form::kWide].name, shape_.head_size),
           kProbePositions - wide_rows, wide_rows},
          {fmt::format("{}<{}> and {}", attend_[Form::kNarrow].name, shape_.head_size,
                       attention::MergeSplitsKernel().name),
           attention::kSplitKeys + kPageTokens + 5, 1}};
}

}  // namespace weft::cuda
