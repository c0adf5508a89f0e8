// The gRPC adapters. They translate calls and hold no logic.
#pragma once

#include <memory>
#include <vector>

#include "coordinator/api/context.h"

namespace grpc {
class Service;
}

namespace weft {

// weft.v1's Inference, Jobs and Cluster, and weft.internal's Control, Tensors and Peer.
std::vector<std::unique_ptr<grpc::Service>> MakeGrpcServices(const ApiContext& api);

}  // namespace weft
