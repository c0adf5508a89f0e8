// The model families that Weft imports: what a checkpoint calls their tensors, and what GGUF does.
// A family of known blocks is one line in family.cc.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/checkpoint/json.h"

namespace weft::checkpoint {

// A length that config.json decides.
enum class Extent { kOne, kWidth, kInner, kHead, kQueries, kKeys };

// A part of a layer. It has a weight, of `rows` by `columns`, and perhaps a bias, of `rows`.
struct Module {
  enum class Bias { kNone, kOptional, kRequired };

  std::string_view checkpoint_name;  // In model.layers.N.NAME.weight.
  std::string_view gguf_name;        // In blk.N.NAME.weight.
  Extent rows;
  Extent columns;  // kOne for a vector.
  Bias bias = Bias::kNone;

  // A checkpoint rotates element i of a head with element i + half. Where GGUF's architecture
  // rotates neighbours, each head's rows are interleaved to match.
  bool interleave = false;
};

struct Family {
  // How config.json says that attention has a sliding window.
  enum class Window {
    kNever,
    kUnlessNull,  // sliding_window, which defaults to 4,096.
    kIfEnabled,   // The same, but only with use_sliding_window, and from max_window_layers on.
  };

  std::string_view model_type;
  std::string_view class_name;
  std::string_view architecture;  // GGUF's.
  std::span<const Module> attention;
  std::span<const Module> feed_forward;
  Window window;
};

// The family that config.json describes.
absl::StatusOr<const Family*> FindFamily(const Json& config);

}  // namespace weft::checkpoint
