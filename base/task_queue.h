#pragma once

#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "base/mailbox.h"

namespace weft {

// Threads that take tasks in the order of posting. Any thread may post.
class TaskQueue {
 public:
  explicit TaskQueue(int threads = 1) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
  }
  ~TaskQueue() { Stop(); }

  void Post(std::function<void()> task) { tasks_.Push(std::move(task)); }

  // Waits for the tasks that were posted before. Later ones are dropped.
  void Stop() {
    tasks_.Close(absl::CancelledError());
    threads_.clear();
  }

 private:
  void Serve() {
    while (true) {
      const absl::StatusOr<std::function<void()>> task = tasks_.Pop();
      if (!task.ok()) return;
      (*task)();
    }
  }

  Mailbox<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace weft
