#pragma once

#include "kernels/backend.h"
#include "kernels/host/chooser.h"

namespace weft {

// What the back ends that compute in host memory have in common.
class HostBackend : public Backend {
 public:
  void Upload(std::span<const std::byte> host, void* device) final;
  absl::Status Download(const void* device, std::span<std::byte> host) final;
  void GatherRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) final;
  void ScatterRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) final;
  void JoinRows(ConstMatrix left, ConstMatrix right, Matrix output) final;
  void SetBatch(Batch batch) final { batch_ = batch; }
  void SetTrail(Batch trail) final { trail_ = trail; }
  absl::StatusOr<std::vector<ChoiceResult>> Choose(ConstMatrix logits,
                                                   std::span<const ChoiceRequest> requests) final;

 protected:
  HostBackend() = default;
  explicit HostBackend(LogitLoops loops) : chooser_(loops) {}

  Batch batch() const { return batch_; }
  Batch trail() const { return trail_; }
  Batch BatchOf(const KvCache& cache) const { return cache.trails ? trail_ : batch_; }
  // Those that the step asks for.
  void CopyPages(const KvCache& cache) const;
  void CopyStates(const DeltaNet& layer) const;
  // The rows to multiply, after their norm if they have one.
  ConstMatrix Normed(const ProductInput& input);

 private:
  Batch batch_;
  Batch trail_;
  HostChooser chooser_;
};

}  // namespace weft
