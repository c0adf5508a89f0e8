// Times the way from one worker to another.
#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>

#include "absl/status/statusor.h"
#include "proto/tls.h"
#include "weft/internal/control.pb.h"

namespace grpc {
class Service;
}

namespace weft {

// The far end of a probe.
std::unique_ptr<grpc::Service> MakeEchoService();

// Sends a few empty messages and then a few of `bytes`. It takes at most two seconds.
absl::StatusOr<internal::LinkSpeed> ProbeLink(const Remote& peer, int64_t bytes,
                                              const std::stop_token& stop);

}  // namespace weft
