#include "worker/device/device.h"

#include "absl/strings/numbers.h"
#include "base/host.h"
#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "worker/device/cuda_device.h"

namespace weft {
namespace {

class HostDevice final : public Device {
 public:
  explicit HostDevice(const DeviceOptions& options)
      : Device({.name = options.name,
                .processor = {.threads = options.threads},
                .memory_bytes = AvailableMemoryBytes() / options.sharers,
                .instruction_set = options.CpuKernels()}) {}

  absl::Status Prepare(const ModelSpec&) override { return absl::OkStatus(); }

  absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(bool mul_mat_q) override {
    if (facts().name == "reference") return MakeReferenceBackend();
    return MakeHostBackend(mul_mat_q);
  }

  absl::StatusOr<std::unique_ptr<Link>> MakeNcclLink(Link& base, Backend&,
                                                     const NcclLinkOptions& options) override {
    base.Abort();
    return FailedPrecondition("{}: NCCL needs a GPU, and this worker is on {}", Label(options.peer),
                              facts().name);
  }
};

}  // namespace

std::string DeviceOptions::CpuKernels() const {
  return instruction_set.empty() && portable_kernels ? kPortableSet : instruction_set;
}

absl::StatusOr<std::unique_ptr<Backend>> Device::MakeHostBackend(bool mul_mat_q) const {
  return MakeCpuBackend({facts_.processor.threads, mul_mat_q, facts_.instruction_set});
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const DeviceOptions& options) {
  WEFT_RETURN_IF_ERROR(MakeCpuBackend({.instruction_set = options.instruction_set}).status());
  const std::string& name = options.name;
  if (name == "cpu" || name == "reference") return std::make_unique<HostDevice>(options);
  int ordinal = 0;
  if (name != "cuda" &&
      !(name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &ordinal) && ordinal >= 0)) {
    return InvalidArgument("device \"{}\" is not cpu, cuda:N or reference", name);
  }
  absl::StatusOr<std::unique_ptr<Device>> device = OpenCudaDevice(ordinal, options);
  if (!device.ok()) return Annotate(device.status(), fmt::format("device \"{}\"", name));
  return device;
}

}  // namespace weft
