#include "base/thread_pool.h"

#include <chrono>
#include <latch>
#include <thread>
#include <vector>

#include "gmock/gmock.h"

namespace weft::testing::thread_pool {
namespace {

using ::testing::Each;

// The counts are plain integers, so that ThreadSanitizer checks the pool's ordering.
TEST(ThreadPoolTest, RunsEachTaskOnceInManyShortLoops) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.threads(), threads);
    for (int loop = 0; loop < 3000; ++loop) {
      std::vector<int> runs(loop % 23);
      std::vector<int> by_thread(threads);
      pool.ParallelFor(std::ssize(runs), [&](int64_t task, int thread) {
        ++runs.at(task);
        ++by_thread.at(thread);
      });
      ASSERT_THAT(runs, Each(1));
    }
  }
}

// No task ends until every thread has one. The pauses put first the pool and then the caller to
// sleep.
TEST(ThreadPoolTest, WakesAllItsThreadsAndWaitsForTheSlowest) {
  constexpr int kThreads = 4;
  constexpr std::chrono::milliseconds kPause{5};
  ThreadPool pool(kThreads);
  for (int loop = 0; loop < 3; ++loop) {
    std::this_thread::sleep_for(kPause);
    std::latch all_running(kThreads);
    std::vector<int> by_thread(kThreads);
    pool.ParallelFor(kThreads, [&](int64_t, int thread) {
      all_running.arrive_and_wait();
      if (thread != 0) std::this_thread::sleep_for(kPause);
      ++by_thread.at(thread);
    });
    EXPECT_THAT(by_thread, Each(1));
  }
}

}  // namespace
}  // namespace weft::testing::thread_pool
