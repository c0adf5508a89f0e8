#pragma once

#include <atomic>
#include <csignal>
#include <initializer_list>
#include <mutex>
#include <stop_token>
#include <thread>

namespace weft {

// Lets signals stop a piece of work instead of the process. Make it before any other thread, since
// threads inherit the mask that keeps the signals for this one. Thread-safe.
class StopSignals {
 public:
  explicit StopSignals(std::initializer_list<int> signals);

  // The next signal requests a stop on this token. Any other ends the process as usual, so a user
  // can always press Ctrl-C twice.
  std::stop_token Arm();
  void Disarm();
  // The signal that last requested a stop.
  int last() const { return last_; }

 private:
  void Handle(int signal);

  std::atomic<int> last_ = 0;
  std::mutex mutex_;
  std::stop_source source_{std::nostopstate};
  std::jthread waiter_;
};

}  // namespace weft
