#include "kernels/cuda/attention/paged_attention.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <utility>

#include "base/status.h"
#include "base/units.h"
#include "fmt/format.h"
#include "kernels/cuda/runtime/launch.h"

namespace weft::cuda {
namespace {

using attention::Form;

// For partial results and the items that write them. At 32 heads of 128, it splits 960,000 keys.
constexpr int64_t kSplitBudget = 60 * kMiB;
// A latent head's are so large that the budget would not split one sequence of 163,840 keys.
constexpr int64_t kLeastLatentPartials = 640;
// A small shape gets only enough to split its pages for this many rows.
constexpr int64_t kMostSplitRows = 16;

absl::Status CheckLatentHead(const WorkspaceShape& shape) {
  if (std::ranges::count(attention::kLatentSizes, shape.latent_size) > 0 && shape.kv_heads == 1 &&
      shape.head_size == attention::kLatentKeyOnly + shape.latent_size) {
    return absl::OkStatus();
  }
  return Unimplemented(
      "no CUDA attention kernel for latent size {} in head size {}: it takes {} in one KV head "
      "that is {} larger",
      shape.latent_size, shape.head_size, fmt::join(attention::kLatentSizes, " or "),
      attention::kLatentKeyOnly);
}

absl::Status CheckHeads(const WorkspaceShape& shape) {
  if (shape.latent_size > 0) return CheckLatentHead(shape);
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

bool RoundIsBeforeWindow(const attention::StepPlan& plan, attention::Round round, int window) {
  const int last_key = (round.index + 1) * round.splits * attention::kSplitKeys - 1;
  return std::ranges::all_of(plan.split_rows[Form::kWide], [&](const attention::SplitRow& row) {
    return row.position - last_key >= window;
  });
}

}  // namespace

absl::StatusOr<int64_t> PagedAttention::ReserveWorkspace(const WorkspaceShape& shape) {
  if (shape.heads == 0) return 0;
  WEFT_RETURN_IF_ERROR(CheckHeads(shape));
  shape_ = shape;
  limits_.heads = {shape.heads, shape.kv_heads, shape.head_size};
  for (const Form form : attention::kForms) {
    const attention::AttendKernel attend =
        shape.latent_size > 0 ? attention::FindLatentKernel(path_, shape.latent_size, shape.kv_type)
                              : FindAttendKernel(path_, form, shape.head_size, shape.kv_type);
    attend_[form] = attend.kernel;
    limits_.tile_queries[form] = attend.tile_queries;
    limits_.least_queries[form] = attend.least_queries;
    limits_.resident_blocks[form] = ResidentBlocks(stream_.gpu(), attend);
  }

  const int steps = shape.trails ? 2 : 1;
  const int64_t sum_bytes = int64_t{shape.heads} * value_size() * sizeof(float);
  const int64_t partial_bytes = sum_bytes + shape.heads * sizeof(Floats<2>);
  const int64_t item_bytes =
      steps * MostTiles(limits_, std::ssize(attention::kForms)) * sizeof(attention::WorkItem);
  const int64_t partials = std::min(
      std::max(kSplitBudget / (partial_bytes + item_bytes),
               shape.latent_size > 0 ? kLeastLatentPartials : 0),
      std::min(shape.rows, kMostSplitRows) * DivideRoundingUp(shape.pages, attention::kSplitPages));
  limits_.partials = static_cast<int>(partials);

  const int64_t items = MostTiles(limits_, shape.rows + std::ssize(attention::kForms) * partials);
  const int64_t step_bytes =
      RoundUp(attention::StepLayout(shape.rows, 0, {items, 0}, shape.pages).bytes, 256);
  const int64_t bytes = steps * step_bytes + partials * partial_bytes;
  WEFT_ASSIGN_OR_RETURN(workspace_, stream_.Allocate(bytes));
  std::byte* next = workspace_.get();
  const auto reserve = [&](Step& step) {
    step.uploaded = std::exchange(next, next + step_bytes);
    step.plan.Reserve(shape.rows, items, shape.pages);
  };
  reserve(batch_);
  if (shape.trails) reserve(trail_);
  partials_ = {reinterpret_cast<float*>(next),
               reinterpret_cast<Floats<2>*>(next + partials * sum_bytes)};
  upload_.reserve(step_bytes);
  return bytes;
}

void PagedAttention::Plan(Batch batch, bool trails) {
  Step& step = trails ? trail_ : batch_;
  WEFT_CHECK(step.uploaded != nullptr);
  limits_.trails = trails;
  PlanStep(limits_, batch, step.plan);
  WEFT_CHECK(step.plan.rows() <= shape_.rows && std::ssize(step.plan.tables) <= shape_.pages);
  step.layout = PackStep(step.plan, upload_);
  stream_.Upload(upload_, step.uploaded);
}

const PagedAttention::Step& PagedAttention::StepOf(const KvCache& cache) const {
  WEFT_CHECK(cache.type == shape_.kv_type && cache.latent_size == shape_.latent_size &&
             (shape_.trails || !cache.trails));
  return cache.trails ? trail_ : batch_;
}

void PagedAttention::RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                                  const KvCache& cache) {
  const Step& step = StepOf(cache);
  if (step.plan.rows() == 0) return;
  const auto* destinations = step.At<attention::Destination>(step.layout.destinations);
  if (step.plan.copies) {
    const Kernel<attention::CopyArguments> copy = attention::CopyPagesKernel();
    const auto groups = static_cast<int>(
        DivideRoundingUp(cache.page_bytes() / attention::kCopiedBytes, copy.threads));
    Launch(stream_, path_, copy, {step.plan.rows(), groups},
           {destinations, cache.data, cache.page_bytes()});
  }

  const bool latent = cache.latent_size > 0;
  const bool fused = cache.type == KvType::kF16 && !latent;
  const Kernel<attention::RopeArguments> kernel = attention::RopeAndStoreKernel();
  const int pairs = static_cast<int>(rope.angles.columns / 2);
  const int threads = (shape_.heads + shape_.kv_heads) * (fused ? shape_.head_size / 2 : pairs);
  if (threads > 0) {
    Launch(stream_, path_, kernel, {step.plan.rows(), DivideRoundingUp(threads, kernel.threads)},
           {.destinations = destinations,
            .angles = rope.angles.data,
            .queries = queries.data,
            .keys = keys.data,
            .values = values.data,
            .cache = fused ? cache.data : nullptr,
            .heads = limits_.heads,
            .pairs = pairs,
            .adjacent = rope.pairing == RopePairing::kAdjacent});
  }
  if (fused) return;

  const Kernel<attention::QuantizeArguments> store =
      latent ? attention::StoreLatentKernel() : attention::QuantizeAndStoreKernel();
  const int blocks = shape_.kv_heads * KvBlocks(shape_.head_size);
  Launch(stream_, path_, store, {step.plan.rows(), DivideRoundingUp(blocks, store.threads)},
         {destinations, keys.data, values.data, cache.data, cache.type, limits_.heads});
}

void PagedAttention::Attend(ConstMatrix queries, const KvCache& cache,
                            const AttentionScores& scores, Matrix output) {
  const Step& step = StepOf(cache);
  const int window = scores.window > 0 ? scores.window : std::numeric_limits<int>::max();
  const double scale = scores.soft_cap == 0 ? scores.scale : 2.0 * scores.scale / scores.soft_cap;
  const auto run = [&](Form form, attention::Round round) {
    if (step.plan.items[form].empty()) return;
    const attention::AttendArguments arguments = {
        .step = step.At<attention::StepHeader>(0),
        .form = form,
        .items = step.At<attention::WorkItem>(step.layout.items[form]),
        .queries = queries.data,
        .cache = cache.data,
        .type = cache.type,
        .output = output.data,
        .partials = partials_,
        .round = round,
        .heads = limits_.heads,
        .window = window,
        .scale = static_cast<float>(scale * std::numbers::log2e),
        .cap = static_cast<float>(scores.soft_cap * std::numbers::log2e),
        .sinks = scores.sinks};
    Launch(stream_, path_, attend_[form], {AttendBlocks(step.plan, form)}, arguments);
    MergeSplits(step, arguments);
  };
  run(Form::kNarrow, {});
  for (attention::Round round = {0, step.plan.round_splits}; round.index < step.plan.rounds;
       ++round.index) {
    // The first also does the items that are not split.
    if (round.index == 0 || !RoundIsBeforeWindow(step.plan, round, window)) run(Form::kWide, round);
  }
}

void PagedAttention::MergeSplits(const Step& step, const attention::AttendArguments& attended) {
  const Form form = attended.form;
  const int rows =
      step.plan.replayable ? step.plan.rows() : static_cast<int>(step.plan.split_rows[form].size());
  if (rows == 0) return;
  const Kernel<attention::MergeArguments> merge = attention::MergeSplitsKernel();
  Launch(stream_, path_, merge,
         {rows, DivideRoundingUp(shape_.heads * value_size(), merge.threads)},
         {.step = attended.step,
          .form = form,
          .rows = step.At<attention::SplitRow>(step.layout.split_rows[form]),
          .round = attended.round,
          .partials = partials_,
          .output = attended.output,
          .heads = {shape_.heads, shape_.kv_heads, value_size()},
          .window = attended.window,
          .sinks = attended.sinks});
}

// One for each task, unless the launch may be replayed. Then there is one for each that is certain,
// and at least enough to fill the GPU with splits.
int PagedAttention::AttendBlocks(const attention::StepPlan& plan, Form form) const {
  if (!plan.replayable) return static_cast<int>(plan.items[form].size()) * shape_.kv_heads;
  return std::max(static_cast<int>(MostTiles(limits_, plan.rows())) * shape_.kv_heads,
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
