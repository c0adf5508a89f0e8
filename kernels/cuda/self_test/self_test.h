// Checks the kernels on the GPU that is about to run them. A compiler, a driver or a card that no
// test has met then shows its mistakes before any request can.
//
// It also makes the driver load each kernel before any link is up. A first launch can wait for the
// whole device, and so for a transfer to a frozen peer.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/activation.h"
#include "base/tensor_type.h"
#include "kernels/cuda/cuda_backend.h"

namespace weft::cuda {

// What a model computes with.
struct KernelNeeds {
  std::vector<TensorType> types;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::optional<TensorType> expert_type;  // One of theirs, if it has experts. All are in `types`.
  KvType kv_type = KvType::kF16;
  int latent_size = 0;
  DeltaNetShape delta_net;
  bool limits_scores = false;  // Some layer has a window or a soft cap.
  Activation expert_activation = Activation::kSilu;
};

// Compares those kernels with the reference on small inputs. Returns `options` with the portable
// path, and a warning, wherever a Hopper kernel disagrees. An error names a portable one that does.
absl::StatusOr<CudaOptions> SelfTest(const Gpu& gpu, const KernelNeeds& needs, CudaOptions options);

}  // namespace weft::cuda
