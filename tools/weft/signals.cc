#include "tools/weft/signals.h"

#include <cstdlib>
#include <ctime>

namespace weft {

StopSignals::StopSignals(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  waiter_ = std::jthread([this, set](const std::stop_token& destroyed) {
    constexpr timespec kInterval = {.tv_nsec = 100'000'000};
    while (!destroyed.stop_requested()) {
      if (sigtimedwait(&set, nullptr, &kInterval) <= 0) continue;
      // A second signal means that the user will not wait for an orderly end.
      if (!source_.request_stop()) std::_Exit(1);
    }
  });
}

}  // namespace weft
