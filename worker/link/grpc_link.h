// Links as long-lived gRPC streams, with one message for each parcel.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/address.h"
#include "worker/link/link.h"

namespace weft {

struct GrpcListener {
  std::unique_ptr<LinkFactory> links;
  Address address;  // With the port that it got.
};

absl::StatusOr<GrpcListener> ListenForGrpcLinks(const Address& address);

}  // namespace weft
