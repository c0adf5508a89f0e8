#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace weft {

// Threads for short parallel loops. They spin briefly between loops, because a decode step runs
// hundreds of them, and then sleep, because workers share their cores with gRPC and each other.
class ThreadPool {
 public:
  // `threads` counts the caller of ParallelFor, so a pool of one starts none.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const;

  // Calls body(task, thread) once for each task in [0, tasks), with thread in [0, threads()), and
  // returns when all have. Which thread gets which task varies. One loop runs at a time.
  void ParallelFor(int64_t tasks, absl::FunctionRef<void(int64_t task, int thread)> body);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
