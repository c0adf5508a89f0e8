#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/access.h"
#include "coordinator/cluster/cluster.h"
#include "coordinator/schedule/draft_source.h"
#include "coordinator/served_model.h"
#include "proto/address.h"

namespace weft {

struct CoordinatorOptions {
  ModelOptions model;
  ClusterOptions cluster;
  Address grpc = {"127.0.0.1", 0};  // For clients and workers.
  std::optional<Address> http;
  SecurityOptions security;
  int max_queued = 1024;  // Requests, beside those that run.
  int draft_tokens = 16;  // The most in a draft.
  std::string trace_file;
  std::string state_folder;  // For jobs. Without it there are none.
};

// Whether it may listen where it is to. Start checks that too, but only once it has the model.
absl::Status CheckExposure(const CoordinatorOptions& options);

// A running coordinator: the engine behind its servers. Destroying it stops it. Thread-safe.
class Coordinator {
 public:
  // Returns once it is listening, before any worker has joined.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(
      const CoordinatorOptions& options, std::unique_ptr<DraftSource> draft_model);
  virtual ~Coordinator() = default;

  virtual Address address() const = 0;
  virtual std::optional<Address> http_address() const = 0;
  virtual v1::ClusterStatus Status() const = 0;
  // However briefly. Until then, any failure stops it.
  virtual bool has_served() const = 0;

  // Fails readiness, refuses new requests and sets jobs aside. Open requests go on.
  virtual void Drain() = 0;
  virtual int open_requests() const = 0;
  // Fails the open requests and releases the workers, whose leaving is then no longer news.
  virtual void Stop() = 0;
};

}  // namespace weft
