#include "tools/weft/stopwatch.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>
#include <utility>

#include "base/status.h"

namespace weft {

Stopwatch::Stopwatch(const Client& client, const v1::Model& model, std::vector<int32_t> text)
    : client_(client),
      text_(std::move(text)),
      tokens_(0, static_cast<int>(model.vocabulary()) - 1) {}

absl::StatusOr<BenchResult> Stopwatch::Measure(const BenchTest& test, int repetitions) {
  const std::vector<int32_t> cached = NextTokens(test.cached_tokens);
  // A prompt that ends just after them leaves them in the prefix cache, whatever the model.
  if (!cached.empty()) {
    v1::GenerateRequest request = MakeRequest({}, cached);
    request.mutable_token_ids()->add_ids(cached[0]);
    WEFT_RETURN_IF_ERROR(client_.Generate(request).status());
  }
  // This warms up.
  WEFT_RETURN_IF_ERROR(RunOnce(test, cached).status());
  BenchResult result;
  std::vector<double> rates(repetitions);
  for (double& rate : rates) {
    WEFT_ASSIGN_OR_RETURN(rate, RunOnce(test, cached));
    WEFT_ASSIGN_OR_RETURN(const v1::ClusterStatus status, client_.GetStatus());
    result.kv_tokens = std::max(result.kv_tokens, status.load().kv_tokens_peak());
  }
  result.tokens_per_second = std::accumulate(rates.begin(), rates.end(), 0.0) / repetitions;
  double squares = 0;
  for (const double rate : rates) squares += std::pow(rate - result.tokens_per_second, 2);
  if (repetitions > 1) result.deviation = std::sqrt(squares / (repetitions - 1));
  return result;
}

std::vector<int32_t> Stopwatch::NextTokens(int count) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = text_.empty() ? tokens_(random_) : text_.at(position_++);
  return tokens;
}

v1::GenerateRequest Stopwatch::MakeRequest(const BenchTest& test,
                                           const std::vector<int32_t>& cached) {
  v1::GenerateRequest request;
  for (const int32_t token : cached) request.mutable_token_ids()->add_ids(token);
  for (const int32_t token : NextTokens(test.prompt_tokens)) {
    request.mutable_token_ids()->add_ids(token);
  }
  const int forced_count = test.beams > 0 ? 0 : test.steps;
  const std::vector<int32_t> forced = test.repeats ? cached : NextTokens(forced_count);
  for (int i = 0; i < forced_count; ++i) {
    request.add_forced_token_ids(forced[i % forced.size()]);
  }
  request.set_beam_width(test.beams);
  request.set_max_tokens(test.steps);
  request.set_ignore_eos(true);
  request.set_no_prefix_cache(cached.empty());
  request.mutable_sampling()->set_temperature(0);
  return request;
}

absl::StatusOr<double> Stopwatch::RunOnce(const BenchTest& test,
                                          const std::vector<int32_t>& cached) {
  std::vector<v1::GenerateRequest> requests(test.clients);
  for (v1::GenerateRequest& request : requests) request = MakeRequest(test, cached);
  const Time start = Clock::now();
  std::vector<std::future<absl::StatusOr<v1::GenerateResponse>>> replies;
  for (const v1::GenerateRequest& request : requests) {
    replies.push_back(std::async(std::launch::async, [&] { return client_.Generate(request); }));
  }
  for (auto& reply : replies) WEFT_RETURN_IF_ERROR(reply.get().status());
  return test.timed_tokens() / ToSeconds(Clock::now() - start);
}

}  // namespace weft
