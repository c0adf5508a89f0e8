#include "worker/device/cuda_device.h"

#include <algorithm>

#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/paths.h"
#include "kernels/cuda/self_test/self_test.h"
#include "model/tensor_list.h"

namespace weft {
namespace {

// The driver, NCCL and cuBLAS allocate for themselves: code, graphs and transfer buffers.
int64_t WithoutLibraryReserve(int64_t bytes) { return bytes - std::min(kGiB, bytes / 4); }

// Every GPU of the host may have as many workers as this one. Pinned memory cannot be swapped, so
// each leaves room for its own process and for the rest of the host.
int64_t HostMemoryForExperts(int workers) {
  const int64_t share = AvailableMemoryBytes() / workers;
  return share - std::min(kGiB + share / 8, share / 2);
}

cuda::KernelNeeds NeedsOf(const ModelSpec& spec) {
  cuda::KernelNeeds needs;
  if (const HeadsSpec* heads = spec.heads()) {
    needs.heads = heads->count;
    needs.kv_heads = heads->kv_count;
    needs.head_size = heads->size;
    needs.kv_type = heads->kv_type;
    needs.latent_size = heads->latent_size;
  }
  if (const DeltaNetSpec* delta_net = spec.delta_net()) needs.delta_net = delta_net->shape;
  const auto add = [&](const TensorList& tensors) {
    for (const TensorSpec* matrix : tensors.matrices) {
      if (std::ranges::count(needs.types, matrix->type) == 0) needs.types.push_back(matrix->type);
    }
  };
  add(TensorList(spec.head));
  for (const auto& [mixer, feed_forward] : spec.layers) {
    add(TensorList(mixer, feed_forward));
    if (const HeadsSpec* heads = mixer.heads())
      needs.limits_scores |= heads->window > 0 || heads->soft_cap > 0;
    if (const std::optional<ExpertsSpec>& experts = feed_forward.experts) {
      add(TensorList(experts->stacks));
      needs.expert_type = experts->stacks.gate.type;
      needs.expert_activation = experts->stacks.activation;
    }
  }
  return needs;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceFacts facts, cuda::Gpu gpu, const CudaOptions& wanted)
      : Device(std::move(facts)), gpu_(std::move(gpu)), wanted_(wanted) {}

  // The whole model's kernels, because any shard may come to this worker.
  absl::Status Prepare(const ModelSpec& spec) override {
    const absl::StatusOr<CudaOptions> tested = cuda::SelfTest(gpu_, NeedsOf(spec), wanted_);
    if (!tested.ok()) return Annotate(tested.status(), facts().name);
    tested_ = *tested;
    LogInfo("{} is {}: {} matmul, {} attention", facts().name, gpu_.name,
            Name(tested_.product_path), Name(tested_.attention_path));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(bool mul_mat_q) override {
    CudaOptions options = tested_;
    options.mul_mat_q = mul_mat_q;
    return MakeCudaBackend(gpu_, options);
  }

  absl::StatusOr<std::unique_ptr<Link>> MakeNcclLink(Link& base, Backend& backend,
                                                     const NcclLinkOptions& options) override {
    return weft::MakeNcclLink(base, static_cast<CudaBackend&>(backend).stream(), options);
  }

 private:
  const cuda::Gpu gpu_;
  const CudaOptions wanted_;
  CudaOptions tested_;
};

}  // namespace

absl::StatusOr<std::vector<int>> UsableGpus() {
  WEFT_ASSIGN_OR_RETURN(const int count, cuda::CountGpus());
  std::vector<int> usable;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (const absl::Status status = cuda::DescribeGpu(ordinal).status(); status.ok()) {
      usable.push_back(ordinal);
    } else {
      LogWarning("cuda:{} is not used: {}", ordinal, Message(status));
    }
  }
  if (usable.empty()) return FailedPrecondition("none of this host's GPUs can be used");
  return usable;
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const DeviceOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const cuda::Gpu gpu, cuda::DescribeGpu(ordinal));
  WEFT_ASSIGN_OR_RETURN(const auto stream, cuda::Stream::Create(gpu));
  WEFT_ASSIGN_OR_RETURN(const cuda::Path fastest, cuda::FastestPath(*stream));
  WEFT_ASSIGN_OR_RETURN(const int64_t free_bytes, stream->FreeBytes());
  WEFT_ASSIGN_OR_RETURN(const int gpus, cuda::CountGpus());
  const cuda::Path path = options.portable_kernels ? cuda::Path::kPortable : fastest;
  return std::make_unique<CudaDevice>(
      DeviceFacts{fmt::format("cuda:{}", ordinal),
                  gpu.name,
                  gpu.uuid,
                  {.gpu = true, .threads = options.threads},
                  WithoutLibraryReserve(free_bytes / options.sharers),
                  HostMemoryForExperts(gpus * options.sharers),
                  options.CpuKernels()},
      gpu, CudaOptions{.product_path = path, .attention_path = path, .threads = options.threads});
}

}  // namespace weft
