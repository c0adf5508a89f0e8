#include <map>
#include <numeric>
#include <random>

#include "gmock/gmock.h"
#include "kernels/cuda/attention/paged_attention.h"
#include "kernels/cuda/attention/plan.h"
#include "tests/kernels/cuda/harness.h"

namespace weft::cuda::attention {
namespace {

using ::testing::ElementsAre;

// Llama 3 8B on an H100.
constexpr PlanLimits kLimits = {.heads = {32, 8, 128},
                                .tile_queries = {16, 128},
                                .least_queries = {16, 64},
                                .resident_blocks = {264, 132},
                                .partials = 3766};

// Each sequence is {first position, rows}. Its page i is i, except that long ones start on a page
// of their own.
StepPlan Plan(const std::vector<std::pair<int, int>>& sequences,
              const PlanLimits& limits = kLimits) {
  std::vector tables(sequences.size(), std::vector<int32_t>(2048));
  std::vector<SequenceRows> batch;
  int64_t row = 0;
  for (const auto& [first, rows] : sequences) {
    std::vector<int32_t>& pages = tables[batch.size()];
    std::iota(pages.begin(), pages.end(), 0);
    if (first >= kSplitKeys) pages[0] = -2 - static_cast<int32_t>(batch.size());
    batch.push_back({std::exchange(row, row + rows), rows, first, pages});
  }
  StepPlan plan;
  PlanStep(limits, batch, plan);
  return plan;
}

int SplitRows(const StepPlan& plan) {
  return std::ssize(plan.split_rows[Form::kNarrow]) + std::ssize(plan.split_rows[Form::kWide]);
}

TEST(AttentionPlanTest, ChoosesTheNarrowFormForOneTileOrOneRow) {
  EXPECT_EQ(Plan({{9, 4}}).items[Form::kNarrow].size(), 1);
  EXPECT_EQ(Plan({{9, 5}}).items[Form::kWide].size(), 1);
  PlanLimits limits = kLimits;
  limits.heads = {50, 1, 64};
  EXPECT_EQ(Plan({{9, 1}}, limits).items[Form::kNarrow].size(), 4);
}

TEST(AttentionPlanTest, SplitsOnlyWhatWouldHoldUpTheGpu) {
  EXPECT_EQ(SplitRows(Plan({{kSplitKeys - 1, 1}})), 0);
  EXPECT_EQ(Plan({{kSplitKeys, 1}}).items[Form::kNarrow].size(), 2);
  EXPECT_EQ(SplitRows(Plan({32, {2047, 1}})), 32);
  std::vector<std::pair<int, int>> crowd(256, {2047, 1});
  EXPECT_EQ(SplitRows(Plan(crowd)), 0);
  crowd[7].first = 30000;
  const StepPlan plan = Plan(crowd);
  ASSERT_EQ(SplitRows(plan), 1);
  EXPECT_EQ(plan.split_rows[Form::kNarrow][0].row, 7);

  EXPECT_EQ(SplitRows(Plan({{0, 512}})), 0);
  EXPECT_EQ(SplitRows(Plan({{0, 4096}})), 0);
  EXPECT_EQ(SplitRows(Plan({{8000, 32}})), 32);
}

TEST(AttentionPlanTest, FillsTheGpuWithAShortChunkAfterALongContext) {
  struct Case {
    int context, rows, tile_queries, blocks, rounds;
  };
  for (const Case c : {Case{8192, 64, 128, 16 * 32, 1},
                       {32768, 64, 128, 16 * 56, 3},
                       {131072, 64, 128, 16 * 56, 10},
                       {32768, 128, 128, 32 * 27, 5},
                       {32768, 192, 64, 96, 1},
                       {2048, 256, 64, 128, 1},
                       {131072, 256, 64, 128, 1},
                       // Small tiles would need a second wave, or save next to nothing.
                       {32768, 257, 128, 72, 1},
                       {32768, 512, 128, 128, 1},
                       {768, 256, 128, 64, 1}}) {
    SCOPED_TRACE(fmt::format("the last {} of {}", c.rows, c.context));
    const StepPlan plan = Plan({{c.context - c.rows, c.rows}});
    EXPECT_EQ(plan.items[Form::kWide].at(0).queries, c.tile_queries);
    EXPECT_EQ(plan.items[Form::kWide].size() * kLimits.heads.kv, c.blocks);
    EXPECT_EQ(plan.rounds, c.rounds);
  }
}

TEST(AttentionPlanTest, TakesNoRoundsOfFewSplits) {
  PlanLimits limits = kLimits;
  limits.partials = 64 * (4 + kCarries);
  EXPECT_EQ(Plan({{8192 - 64, 64}}, limits).rounds, 8);
  --limits.partials;
  EXPECT_EQ(SplitRows(Plan({{8192 - 64, 64}}, limits)), 0);
}

TEST(AttentionPlanTest, GivesScarcePartialResultsToTheLongest) {
  PlanLimits limits = kLimits;
  const auto split_rows = [&](int partials) {
    limits.partials = partials;
    std::vector<int> rows;
    const StepPlan plan = Plan({{1023, 1}, {2047, 1}}, limits);
    for (const SplitRow& row : plan.split_rows[Form::kNarrow]) rows.push_back(row.row);
    return rows;
  };
  EXPECT_THAT(split_rows(12), ElementsAre(1, 0));
  EXPECT_THAT(split_rows(11), ElementsAre(1));
  EXPECT_THAT(split_rows(7), ElementsAre(0));
  EXPECT_THAT(split_rows(3), ElementsAre());
}

TEST(AttentionPlanTest, ClearsAfterTheLastRowOfAPageThatTheStepBegan) {
  std::vector<int> clearing;
  const StepPlan plan = Plan({{0, 1}, {1, 1}, {62, 3}, {64, 3}, {65, 3}});
  for (int row = 0; row < plan.rows(); ++row) {
    if (plan.destinations[row].clears_rest != 0) clearing.push_back(row);
  }
  EXPECT_THAT(clearing, ElementsAre(0, 4, 7));
}

TEST(AttentionPlanTest, CoversEveryQueryOnceWithinItsBoundsAndLongestFirst) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  int with_rounds = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const int group = 1 + below(20);
    const PlanLimits limits = {
        {2 * group, 2, 64}, {16, 64}, {16, 32}, {1 + below(60), 1 + below(200)}, below(200)};
    std::vector<std::pair<int, int>> sequences(1 + below(6));
    for (auto& sequence : sequences) sequence = {below(3000), below(2) == 0 ? 1 : 1 + below(20)};
    const StepPlan plan = Plan(sequences, limits);

    std::vector<int> pages_missing(plan.rows() * group);
    for (int row = 0; row < plan.rows(); ++row) {
      std::fill_n(&pages_missing[row * group], group, plan.destinations[row].page + 1);
    }
    with_rounds += plan.rounds > 1;
    for (const Form form : kForms) {
      const int rounds = form == Form::kWide ? plan.rounds : 1;
      const int splits = rounds > 1 ? plan.round_splits : 1024;
      std::map<int, std::pair<int, int>> partials;  // The row and split in each.
      EXPECT_TRUE(std::ranges::is_sorted(plan.items[form], {}, [](const WorkItem& item) {
        return item.first_page - item.end_page;
      }));
      for (const WorkItem& item : plan.items[form]) {
        EXPECT_EQ(plan.tables.at(item.table + item.end_page - 1), item.end_page - 1);
        for (int query = item.first_query; query < item.first_query + item.queries; ++query) {
          const int row = item.first_row + query / group;
          for (int round = 0; round < (item.partial == kNoPartial ? 1 : rounds); ++round) {
            const int pages = plan.destinations[row].page + 1 - round * splits * kSplitPages;
            pages_missing[item.first_row * group + query] -=
                std::clamp(pages, item.first_page, item.end_page) - item.first_page;
          }
          if (item.partial == kNoPartial) continue;
          const std::pair owner = {row, item.first_page / kSplitPages};
          EXPECT_EQ(partials.emplace(item.partial + query / group, owner).first->second, owner);
        }
      }
      for (const SplitRow& row : plan.split_rows[form]) {
        for (int split = 0; split < std::min(row.position / kSplitKeys + 1, splits); ++split) {
          EXPECT_EQ(partials[row.first_partial + split * row.stride], std::pair(row.row, split));
        }
        for (int i = -kCarries; rounds > 1 && i < 0; ++i) {
          EXPECT_TRUE(partials.try_emplace(row.first_partial + i * row.stride, row.row, i).second);
        }
      }
      EXPECT_TRUE(partials.empty() ||
                  (partials.begin()->first >= 0 && partials.rbegin()->first < limits.partials));
    }
    EXPECT_THAT(pages_missing, ::testing::Each(0));
    EXPECT_LE(plan.items[Form::kNarrow].size() + plan.items[Form::kWide].size(),
              MostTiles(limits, plan.rows() + 2 * limits.partials));
  }
  EXPECT_GT(with_rounds, 0);
}

// Unrelated sequences' stale entries may be equal, as those of a long prompt's beams are.
TEST(AttentionPlanTest, ATrailThatDecodesIsReplayable) {
  const std::vector<int32_t> pages(20);
  const SequenceRows batch[] = {{0, 1, 1270, pages}, {1, 1, 1270, pages}};
  for (const bool trails : {false, true}) {
    PlanLimits limits = kLimits;
    limits.heads = {16, 1, 64};
    limits.trails = trails;
    StepPlan plan;
    PlanStep(limits, batch, plan);
    EXPECT_EQ(plan.replayable, trails);
  }
}

TEST(AttentionPlanTest, ProbesFillTilesAndWrapRingsInTheKernelsThatTheyName) {
  const auto stream = testing::OpenStream();
  for (const int group : {1, 4, 7, 50}) {
    PagedAttention attention(*stream, Path::kPortable);
    ASSERT_OK(attention.ReserveWorkspace(
        {.rows = 1, .heads = 2 * group, .kv_heads = 2, .head_size = 128, .pages = 1}));
    const std::vector<AttentionProbe> probes = attention.Probes();
    ASSERT_EQ(probes.size(), 2);
    EXPECT_EQ(probes[0].kernels, "AttendWide<128>");
    EXPECT_EQ(probes[1].kernels, "AttendNarrow<128> and MergeSplits");
    for (const int multiprocessors : {8, 132}) {
      PlanLimits limits = kLimits;
      limits.heads = {2 * group, 2, 128};
      limits.resident_blocks = {2 * multiprocessors, multiprocessors};
      const auto plan = [&](const AttentionProbe& probe) {
        EXPECT_LE(probe.first_position + probe.rows, PagedAttention::kProbePositions);
        return Plan({{probe.first_position, probe.rows}}, limits);
      };
      // A page is two stages. The longest rings have eight and six.
      const StepPlan wide = plan(probes[0]);
      ASSERT_EQ(wide.items[Form::kWide].size(), 2);
      EXPECT_EQ(wide.items[Form::kWide][0].queries, 128);
      EXPECT_GT(2 * wide.items[Form::kWide][0].end_page, 2 * 8);
      const StepPlan narrow = plan(probes[1]);
      EXPECT_EQ(narrow.split_rows[Form::kNarrow].size(), 1);
      EXPECT_GT(2 * narrow.items[Form::kNarrow].at(0).end_page, 6);
    }
  }
}

}  // namespace
}  // namespace weft::cuda::attention
