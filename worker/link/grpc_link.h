// Links as long-lived gRPC streams, with one message for each parcel.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/tls.h"
#include "worker/link/link.h"

namespace weft {

struct GrpcListener {
  std::unique_ptr<LinkFactory> links;
  Address address;  // With the port that it got.
};

// Links have the coordinator's TLS, and those that are relayed go to it.
absl::StatusOr<GrpcListener> ListenForGrpcLinks(const Address& address,
                                                const Remote& coordinator = {});

}  // namespace weft
