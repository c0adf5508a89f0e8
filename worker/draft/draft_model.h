#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/model_file.h"
#include "worker/device/device.h"
#include "worker/stage/stage.h"
#include "worker/weights/file_tensors.h"

namespace weft {

// A whole small model on one device, which continues a few sequences for speculative decoding. Only
// the thread that loads it may use it. After any error it can only be destroyed.
class DraftModel {
 public:
  static constexpr int kStepTokens = 128;

  struct Continuation {
    std::vector<Token> tokens;
    std::optional<double> seconds_per_token;  // Without the time to catch up.
  };

  // Each slot has a cache of `context` tokens, or of the model's own context if that is less.
  static absl::StatusOr<std::unique_ptr<DraftModel>> Load(std::unique_ptr<gguf::ModelFile> file,
                                                          const DeviceOptions& device, int slots,
                                                          int64_t context);

  // Whether all that is within its context and its vocabulary.
  bool CanContinue(const internal::SlotSetup& setup, std::span<const Token> tokens,
                   int count) const;
  // A slot keeps what each call's tokens have in common with its last ones. This is how many.
  int64_t Kept(int slot, std::span<const Token> tokens) const;
  // The `count` tokens that it would sample after `tokens`.
  absl::StatusOr<Continuation> Continue(int slot, internal::SlotSetup setup,
                                        std::span<const Token> tokens, int count);

 private:
  struct Context {
    std::vector<Token> tokens;
    std::vector<int32_t> pages;
    int32_t spare_page = 0;
  };

  explicit DraftModel(std::unique_ptr<gguf::ModelFile> file) : file_(std::move(file)) {}

  internal::SequenceStep Rewind(int slot, internal::SlotSetup setup, int64_t kept);
  // Returns the token that was sampled after them, and leaves only the slot in `step`.
  absl::StatusOr<Token> Step(internal::SequenceStep& step, std::span<const Token> tokens);

  const std::unique_ptr<gguf::ModelFile> file_;
  FileTensors tensors_{*file_};
  ModelSpec spec_;
  TrailShape trail_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Stage> stage_;
  std::vector<Context> contexts_;
  uint64_t steps_ = 0;
};

}  // namespace weft
