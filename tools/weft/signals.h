#pragma once

#include <csignal>
#include <initializer_list>
#include <stop_token>
#include <thread>

namespace weft {

// Turns the first of some signals into a stop request. Make it before any other thread, since
// threads inherit the mask that keeps the signals for this one.
class StopSignals {
 public:
  explicit StopSignals(std::initializer_list<int> signals);

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread waiter_;
};

}  // namespace weft
