// The measurements of `weft bench`.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "client/client.h"

namespace weft {

// Each of `clients` requests has a prompt and then takes `steps` steps, the prompt's last included.
struct BenchTest {
  std::string name;
  int prompt_tokens = 1;
  int steps = 1;
  int clients = 1;
  int beams = 0;
  int cached_tokens = 0;  // Whole pages before the prompt, which are computed before the timing.
  bool repeats = false;   // Its reply is those tokens again.

  int64_t context() const { return int64_t{cached_tokens} + prompt_tokens + steps; }
  int64_t timed_tokens() const { return (int64_t{prompt_tokens} + steps - 1) * clients; }
};

struct BenchResult {
  double tokens_per_second = 0;
  double deviation = 0;
  uint64_t kv_tokens = 0;  // The most of the cache that it held at once.
};

// Runs tests on a text's tokens, or else on random ones. Except in a beam search they are forced in
// decoding too, since a model left to itself repeats a few tokens, which flatters whatever they
// keep in a cache.
class Stopwatch {
 public:
  // No token of `text` is used twice, so it must be long enough for all the tests, or empty.
  Stopwatch(const Client& client, const v1::Model& model, std::vector<int32_t> text);

  absl::StatusOr<BenchResult> Measure(const BenchTest& test, int repetitions);

 private:
  std::vector<int32_t> NextTokens(int count);
  v1::GenerateRequest MakeRequest(const BenchTest& test, const std::vector<int32_t>& cached);
  absl::StatusOr<double> RunOnce(const BenchTest& test, const std::vector<int32_t>& cached);

  const Client& client_;
  const std::vector<int32_t> text_;
  size_t position_ = 0;
  std::mt19937 random_{1};
  std::uniform_int_distribution<int32_t> tokens_;
};

}  // namespace weft
