#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/served_model.h"
#include "proto/address.h"

namespace weft {

struct CoordinatorOptions {
  ModelOptions model;
  ClusterOptions cluster;
  Address grpc = {"127.0.0.1", 0};  // For clients and workers.
};

// A running coordinator: the engine behind its gRPC server. Destroying it stops it. Thread-safe.
class Coordinator {
 public:
  // Returns once it is listening, before any worker has joined.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(const CoordinatorOptions& options);
  virtual ~Coordinator() = default;

  virtual Address address() const = 0;
  virtual v1::ClusterStatus Status() const = 0;
  // Fails the open requests and releases the workers, whose leaving is then no longer news.
  virtual void Stop() = 0;
};

}  // namespace weft
