#include "tools/weft/signals.h"

#include <cstdlib>
#include <ctime>

namespace weft {
namespace {

sigset_t Mask(int how, std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(how, &set, nullptr);
  return set;
}

}  // namespace

StopSignals::StopSignals(std::initializer_list<int> signals)
    : waiter_([this, set = Mask(SIG_BLOCK, signals)](const std::stop_token& destroyed) {
        constexpr timespec kInterval = {.tv_nsec = 100'000'000};
        while (!destroyed.stop_requested()) {
          if (const int signal = sigtimedwait(&set, nullptr, &kInterval); signal > 0) {
            Handle(signal);
          }
        }
      }) {}

std::stop_token StopSignals::Arm() {
  const std::lock_guard lock(mutex_);
  source_ = std::stop_source();
  return source_.get_token();
}

void StopSignals::Disarm() {
  const std::lock_guard lock(mutex_);
  source_ = std::stop_source(std::nostopstate);
}

void StopSignals::Handle(int signal) {
  const std::lock_guard lock(mutex_);
  last_ = signal;
  if (source_.request_stop()) return;
  std::signal(signal, SIG_DFL);
  Mask(SIG_UNBLOCK, {signal});
  std::raise(signal);
  std::_Exit(128 + signal);  // A container's first process is immune to that.
}

}  // namespace weft
