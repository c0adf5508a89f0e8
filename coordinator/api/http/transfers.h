// Files between the store and a client, a piece at a time. `queue` waits for the disk.
#pragma once

#include <functional>

#include "base/task_queue.h"
#include "coordinator/api/http/router.h"
#include "coordinator/jobs/store.h"

namespace weft::http {

// Stores the file of OpenAI's form, and calls `done` on the queue.
void ReceiveFile(jobs::Store& store, TaskQueue& queue, const Request& request, Responder exchange,
                 std::function<void(const absl::StatusOr<jobs::File>&)> done);

void SendFile(jobs::Source source, TaskQueue& queue, Responder exchange);

}  // namespace weft::http
