#pragma once

#include "base/task_queue.h"

namespace weft::http {

// For what would hold up the server's one thread.
struct Background {
  TaskQueue large_json;
  TaskQueue store{2};
  TaskQueue long_store_work;  // Checking a job's input, or deleting its results.

  void Stop() {
    for (TaskQueue* queue : {&large_json, &store, &long_store_work}) queue->Stop();
  }
};

}  // namespace weft::http
