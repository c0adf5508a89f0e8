#pragma once

#include <memory>

#include "coordinator/api/context.h"

namespace grpc {
class Service;
}

namespace weft {

std::unique_ptr<grpc::Service> MakeJobsService(const ApiContext& api);

}  // namespace weft
