// What a worker computes on, from one epoch to the next.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/footprint.h"
#include "model/spec.h"
#include "worker/link/nccl/nccl_link.h"

namespace weft {

struct DeviceOptions {
  std::string name = "cpu";  // Or "cuda:N", or "reference".
  int threads = 1;
  bool portable_kernels = false;  // In place of those for this processor or card.
  std::string instruction_set;    // The CPU's. By default, its fastest.
  int sharers = 1;                // How many workers are about to divide its free memory.

  std::string CpuKernels() const;
};

struct DeviceFacts {
  std::string name;
  std::string gpu;  // Such as "NVIDIA H100 80GB HBM3", or empty.
  std::string gpu_uuid;
  Processor processor;
  int64_t memory_bytes = 0;       // This worker's share of what a plan may use.
  int64_t host_memory_bytes = 0;  // A GPU's only: the same, for experts.
  std::string instruction_set;
};

// One thread at a time uses it.
class Device {
 public:
  explicit Device(DeviceFacts facts) : facts_(std::move(facts)) {}
  virtual ~Device() = default;

  const DeviceFacts& facts() const { return facts_; }

  // Makes sure that it has working kernels for every part of the model. Call it before MakeBackend.
  virtual absl::Status Prepare(const ModelSpec& spec) = 0;

  // For the calling thread.
  virtual absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(bool mul_mat_q) = 0;

  // The CPU's, for the experts that a GPU's worker keeps in host memory.
  absl::StatusOr<std::unique_ptr<Backend>> MakeHostBackend(bool mul_mat_q) const;

  // weft::MakeNcclLink, for the tensors of a back end that this device made.
  virtual absl::StatusOr<std::unique_ptr<Link>> MakeNcclLink(Link& base, Backend& backend,
                                                             const NcclLinkOptions& options) = 0;

 private:
  const DeviceFacts facts_;
};

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const DeviceOptions& options);

}  // namespace weft
