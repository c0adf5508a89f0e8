#pragma once

#include <memory>

#include "coordinator/access.h"

namespace grpc {
class Service;
}

namespace weft {

// Carries a link between two workers that cannot reach each other. Both call with its key.
std::unique_ptr<grpc::Service> MakeRelayService(const Access& access);

}  // namespace weft
