#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace weft {

// Shows how far a long job has got, on standard error: a bar with the rate on a terminal, and
// elsewhere a plain line now and then. Work that ends within a moment shows nothing. Not
// thread-safe.
class Progress {
 public:
  // Requests also show the time that is left.
  enum class Unit { kBytes, kRequests };

  Progress(std::string label, int64_t total, Unit unit = Unit::kBytes);

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap enough to call for every chunk. The rate is measured from the first call, so a resumed
  // job reports where it starts.
  void Update(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string Figures(Clock::time_point now) const;
  void Show(Clock::time_point now);

  const std::string label_;
  const int64_t total_;
  const Unit unit_;
  const bool terminal_;
  Clock::time_point next_show_;
  std::optional<Clock::time_point> first_update_;
  int64_t first_ = 0;
  int64_t done_ = 0;
  std::optional<int64_t> shown_;
};

}  // namespace weft
