#include "base/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace weft {
namespace {

constexpr int kCacheLineBytes = 64;

// Longer than the gaps inside a step, and far shorter than a step.
constexpr std::chrono::microseconds kSpinTime{300};

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether `ready` came true within kSpinTime.
template <typename Condition>
bool Spin(Condition ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      Pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

// Lets threads wait for a condition on sequentially consistent atomics. Notifying costs one load
// while nobody sleeps.
class SpinningSignal {
 public:
  template <typename Condition>
  void Await(Condition ready) {
    if (ready() || Spin(ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void Notify() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// A loop waits for its tasks, never for threads, so one that is asleep or descheduled delays
// nothing. A thread reads `body` and `tasks` only while it holds an unfinished task, which keeps
// the next loop from replacing them.
struct ThreadPool::State {
  void RunTasks(int thread) {
    for (int64_t left = unclaimed--; left > 0; left = unclaimed--) {
      (*body)(tasks - left, thread);
      if (--unfinished == 0) finished.Notify();
    }
  }

  void Serve(int thread) {
    while (!stopping) {
      RunTasks(thread);
      started.Await([this] { return unclaimed > 0 || stopping; });
    }
  }

  alignas(kCacheLineBytes) std::atomic<int64_t> unclaimed = 0;  // Overshoots below zero.
  std::atomic<int64_t> unfinished = 0;
  const absl::FunctionRef<void(int64_t, int)>* body = nullptr;
  int64_t tasks = 0;

  alignas(kCacheLineBytes) std::atomic<bool> stopping = false;
  SpinningSignal started;
  SpinningSignal finished;
  std::vector<std::thread> threads;
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  for (int thread = 1; thread < threads; ++thread) {
    state_->threads.emplace_back(&State::Serve, state_.get(), thread);
  }
}

ThreadPool::~ThreadPool() {
  state_->stopping = true;
  state_->started.Notify();
  for (std::thread& thread : state_->threads) thread.join();
}

int ThreadPool::threads() const { return static_cast<int>(state_->threads.size()) + 1; }

void ThreadPool::ParallelFor(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
  State& state = *state_;
  if (tasks <= 1 || state.threads.empty()) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  state.body = &body;
  state.tasks = tasks;
  state.unfinished = tasks;
  state.unclaimed = tasks;
  state.started.Notify();
  state.RunTasks(0);
  state.finished.Await([&] { return state.unfinished == 0; });
}

}  // namespace weft
