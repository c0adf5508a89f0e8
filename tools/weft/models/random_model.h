// Models with random weights, for measuring and testing without a download.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/spec.h"

namespace weft {

struct RandomShape {
  std::string architecture = "llama";  // Any that Weft runs.
  int layers = 0;
  int width = 0;
  int inner = 0;  // Of each expert, if it has experts.
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int vocabulary = 32000;  // At least 259: unknown (0), start (1), end (2) and the bytes.
  int context = 32768;
  int experts = 0;
  int experts_used = 0;
  int shared_inner = 0;  // Of the shared expert, which qwen2moe needs and granitemoe may have.
};

// "tiny", "1b", "7b", "8b", "70b", "tiny-moe", "moe", "30b-moe" or "235b-moe".
absl::StatusOr<RandomShape> NamedShape(std::string_view name);

// Writes a GGUF file, atomically, that depends only on the arguments. Weights have mean 0 and
// deviation 0.02, and norms are 1. The vocabulary is SentencePiece's kind.
//
// `type` is a tensor type, or else a mix such as Q4_K_M. With a tensor type, the output matrix of a
// model below 8 bits is Q6_K, and a matrix whose rows are not whole blocks is Q8_0.
absl::Status WriteRandomModel(const RandomShape& shape, std::string_view type, uint64_t seed,
                              const std::string& path);

// The spec of the file that WriteRandomModel would write.
absl::StatusOr<ModelSpec> RandomSpec(const RandomShape& shape, std::string_view type);

}  // namespace weft
