#include "kernels/cuda/sampling/chooser.h"

#include <algorithm>
#include <functional>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/sampling/choice_kernels.h"

namespace weft::cuda {
namespace {

constexpr int64_t kMostPenaltiesPerLaunch = 1 << 15;

// Which of a call's jobs are one row's.
struct RowJobs {
  int draw = -1;
  int score = -1;
};

ChoiceJob DrawJob(const TokenDraw& draw, int row, int vocabulary) {
  if (draw.temperature == 0) return {.penalized = draw.changes_logits(), .row = row};
  return {.kind = ChoiceJob::Kind::kDraw,
          .penalized = draw.changes_logits(),
          .row = row,
          .halvings = HalvingsPerLogit(draw.temperature),
          .top_k = draw.top_k < vocabulary ? static_cast<int>(draw.top_k) : 0,
          .top_p = draw.top_p,
          .min_p = draw.min_p,
          .uniform = draw.uniform};
}

ChoiceJob ScoreJob(const ChoiceRequest& request, int row, int vocabulary) {
  WEFT_CHECK(request.log_probabilities.value_or(0) <= kMostListedTokens);
  return {.kind = ChoiceJob::Kind::kScore,
          .row = row,
          .halvings = HalvingsPerLogit(1),
          .top_k = std::min(request.log_probabilities.value_or(0), vocabulary),
          .scored = request.token.value_or(0)};
}

// Only the kernels that some job needs: two for greedy decoding, and three for a plain draw.
void LaunchChoice(Stream& stream, Path path, ChoiceArguments& arguments, int job_count) {
  const auto any_job = [&](auto needs) {
    return std::any_of(arguments.jobs, arguments.jobs + job_count, needs);
  };
  const Index3 slices = {SliceCount(arguments.vocabulary), job_count};
  const auto cut = [&](const Kernel<ChoiceArguments>& kernel) {
    for (arguments.digit = 0; arguments.digit < kRankDigits; ++arguments.digit) {
      Launch(stream, path, kernel, slices, arguments);
    }
  };
  Launch(stream, path, FindBestKernel(), slices, arguments);
  if (any_job([](const ChoiceJob& job) { return job.top_k > 0; })) cut(CutTopKKernel());
  if (any_job([](const ChoiceJob& job) { return job.top_p < 1; })) cut(CutTopPKernel());
  if (any_job([](const ChoiceJob& job) { return job.kind != ChoiceJob::Kind::kGreedy; })) {
    Launch(stream, path, WeighSlicesKernel(), slices, arguments);
  }
  Launch(stream, path, ConcludeKernel(), {1, job_count}, arguments);
}

ChoiceResult ReadOutcomes(const ChoiceRequest& request, RowJobs jobs,
                          std::span<ChoiceOutcome> outcomes) {
  const ChoiceOutcome& answer = outcomes[request.token && jobs.score >= 0 ? jobs.score : jobs.draw];
  if (answer.best == kNotFiniteRank) return {};
  ChoiceResult result = {.finite = true, .chosen = {request.token.value_or(answer.token)}};
  if (!request.log_probabilities) return result;

  ChoiceOutcome& score = outcomes[jobs.score];
  const auto log_probability = [&](float logit) {
    return LogProbability(logit, LogitOf(score.best), score.total);
  };
  result.chosen.log_probability = log_probability(answer.logit);
  const std::span<Rank> listed(score.listed, score.listed_count);
  std::ranges::sort(listed, std::greater());
  for (const Rank rank : listed) {
    result.likeliest.push_back({TokenOf(rank), log_probability(LogitOf(rank))});
  }
  return result;
}

}  // namespace

absl::StatusOr<int64_t> Chooser::ReserveWorkspace(const WorkspaceShape& shape) {
  if (shape.vocabulary > kMostVocabulary) {
    return Unimplemented("CUDA samples from a vocabulary of at most {}, not {}", kMostVocabulary,
                         shape.vocabulary);
  }
  if (shape.vocabulary == 0) return 0;
  most_rows_ = std::min<int64_t>(shape.rows, kMostChoiceRows);
  most_vocabulary_ = shape.vocabulary;
  const int64_t logits = most_rows_ * most_vocabulary_;
  penalty_capacity_ = std::min(logits, kMostPenaltiesPerLaunch);

  const std::pair<Buffer&, size_t> parts[] = {{penalized_, logits * sizeof(float)},
                                              {penalties_, penalty_capacity_ * sizeof(Penalty)},
                                              {mask_, DivideRoundingUp(most_vocabulary_, 8)},
                                              {scratch_, 2 * most_rows_ * sizeof(ChoiceScratch)},
                                              {outcomes_, 2 * most_rows_ * sizeof(ChoiceOutcome)}};
  int64_t total = 0;
  for (const auto& [buffer, bytes] : parts) {
    WEFT_ASSIGN_OR_RETURN(buffer, stream_.Allocate(static_cast<int64_t>(bytes)));
    total += static_cast<int64_t>(bytes);
  }
  return total;
}

absl::StatusOr<std::vector<ChoiceResult>> Chooser::Choose(ConstMatrix logits,
                                                          std::span<const ChoiceRequest> requests) {
  WEFT_CHECK(logits.rows <= most_rows_ && logits.columns <= most_vocabulary_);
  std::vector<ChoiceResult> results(logits.rows);
  if (results.empty()) return results;
  ChoiceArguments arguments = {.logits = logits.data,
                               .penalized = reinterpret_cast<const float*>(penalized_.get()),
                               .scratch = reinterpret_cast<ChoiceScratch*>(scratch_.get()),
                               .outcomes = reinterpret_cast<ChoiceOutcome*>(outcomes_.get()),
                               .vocabulary = static_cast<int>(logits.columns)};
  int job_count = 0;
  const auto add = [&](const ChoiceJob& job) {
    arguments.jobs[job_count] = job;
    return job_count++;
  };
  RowJobs of_rows[kMostChoiceRows];
  for (int row = 0; row < logits.rows; ++row) {
    const ChoiceRequest& request = requests[row];
    if (request.draw) of_rows[row].draw = add(DrawJob(*request.draw, row, arguments.vocabulary));
    if (!request.draw || request.log_probabilities) {
      of_rows[row].score = add(ScoreJob(request, row, arguments.vocabulary));
    }
  }

  WritePenalized(logits, requests);
  LaunchChoice(stream_, path_, arguments, job_count);
  std::vector<ChoiceOutcome> outcomes(job_count);
  WEFT_RETURN_IF_ERROR(
      stream_.Download(outcomes_.get(), std::as_writable_bytes(std::span(outcomes))));
  for (int row = 0; row < logits.rows; ++row) {
    results[row] = ReadOutcomes(requests[row], of_rows[row], outcomes);
  }
  return results;
}

void Chooser::WritePenalized(ConstMatrix logits, std::span<const ChoiceRequest> requests) {
  const auto changes = [&](int64_t row) {
    return requests[row].draw && requests[row].draw->changes_logits();
  };
  int64_t first = 0;
  int64_t end = logits.rows;
  while (first < end && !changes(first)) ++first;
  while (first < end && !changes(end - 1)) --end;
  if (first == end) return;

  // One copy, from the first such row to the last, costs less than one for each.
  const Matrix penalized = {reinterpret_cast<float*>(penalized_.get()), logits.rows,
                            logits.columns};
  stream_.Copy(logits.Row(first), penalized.Row(first),
               (end - first) * logits.columns * int64_t{sizeof(float)});
  ApplyPenalties(logits, requests);
  for (int64_t row = first; row < end; ++row) {
    if (changes(row)) ApplyMask(requests[row].draw->allowed, penalized.Rows(row, 1));
  }
}

void Chooser::ApplyMask(std::span<const uint8_t> allowed, Matrix row) {
  if (allowed.empty()) return;
  const auto vocabulary = static_cast<int>(row.columns);
  stream_.Upload(std::as_bytes(allowed), mask_.get());
  Launch(stream_, path_, MaskKernel(), {DivideRoundingUp(vocabulary, kSliceThreads)},
         {row.data, reinterpret_cast<const uint8_t*>(mask_.get()), vocabulary});
}

void Chooser::ApplyPenalties(ConstMatrix logits, std::span<const ChoiceRequest> requests) {
  PenaltyArguments arguments = {.logits = logits.data,
                                .penalized = reinterpret_cast<float*>(penalized_.get()),
                                .entries = reinterpret_cast<const Penalty*>(penalties_.get()),
                                .vocabulary = static_cast<int>(logits.columns)};
  std::vector<Penalty> entries;
  for (int row = 0; row < logits.rows; ++row) {
    if (!requests[row].draw) continue;
    arguments.of_rows[row] = requests[row].draw->penalties;
    for (const auto& [token, count, bias] : requests[row].draw->seen) {
      entries.push_back({row * arguments.vocabulary + token, count, bias});
    }
  }

  for (std::span<const Penalty> rest = entries; !rest.empty();) {
    arguments.entry_count = static_cast<int>(std::min<int64_t>(rest.size(), penalty_capacity_));
    stream_.Upload(std::as_bytes(rest.first(arguments.entry_count)), penalties_.get());
    Launch(stream_, path_, PenalizeKernel(), {(arguments.entry_count - 1) / kSliceThreads + 1},
           arguments);
    rest = rest.subspan(arguments.entry_count);
  }
}

}  // namespace weft::cuda
