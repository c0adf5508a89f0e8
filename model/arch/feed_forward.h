// A layer's feed-forward block, dense or a mixture of experts, under GGUF's standard names.
#pragma once

#include <cstdint>
#include <string>

#include "model/arch/spec_reader.h"
#include "model/spec.h"

namespace weft {

enum class Experts { kNever, kIfCounted, kAlways };

// A shared expert takes every token. One that is counted is as wide as that many routed ones.
enum class SharedExpert { kNever, kIfSized, kIfCounted, kGated };

// In the last two the file's settings describe the routing, and this is only its default.
enum class Routing { kPlain, kSoftmax, kSigmoid };

struct FeedForwardTraits {
  const char* norm = "ffn_norm.weight";
  Activation activation = Activation::kSilu;
  bool up_holds_gate = false;  // In a dense block, as its first half.
  Experts experts = Experts::kNever;
  bool renormalize = false;  // Unless the file says otherwise.
  SharedExpert shared = SharedExpert::kNever;
  Routing routing = Routing::kPlain;
  bool expert_biases = false;
};

// Reads and checks the settings that all layers share, and then each layer's tensors.
class FeedForwardReader {
 public:
  FeedForwardReader(SpecReader& reader, const FeedForwardTraits& traits, int64_t width);

  FeedForwardSpec Read(int layer) const;

 private:
  void ReadMixtureSettings();
  GatedSpec ReadDense(const std::string& block) const;
  GatedSpec ReadShared(const std::string& block) const;
  ExpertsSpec ReadExperts(const std::string& block) const;

  SpecReader& reader_;
  FeedForwardTraits traits_;
  int64_t width_;
  int64_t dense_layers_ = 0;  // Before those with experts.
  int64_t expert_inner_ = 0;
  int64_t shared_inner_ = 0;
  ExpertsSpec settings_;  // Without tensors.
};

}  // namespace weft
