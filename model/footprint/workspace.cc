// Upper bounds on what the back ends take. model/ cannot ask them, so it repeats their sizes.
#include <algorithm>

#include "base/units.h"
#include "model/footprint.h"
#include "model/footprint/weights.h"

namespace weft {
namespace {

constexpr int64_t kHalfBytes = 2;

// The step's tokens prepared once, and a batch of the rows between an expert's products.
int64_t CpuExpertWorkspaceBytes(const ActivationWidths& widths, int64_t step_tokens) {
  constexpr int64_t kBatchRows = 512;
  constexpr int64_t kBytesPerElement = 9;
  constexpr int64_t kBytesPerChoice = 4;
  constexpr int64_t kFixedBytes = 16 * kKiB;
  const int64_t choices = step_tokens * std::max(widths.used_experts, widths.latent_heads);
  const int64_t rows = step_tokens + std::min(choices, kBatchRows);
  return rows * widths.WidestInput() * kBytesPerElement + choices * kBytesPerChoice + kFixedBytes;
}

int64_t HalfRowBytes(int64_t columns) {
  return kHalfBytes * RoundUp(columns, kMatrixColumnPadding);
}

// An f16 row for each choice, in groups that are padded, and the way in for experts on the host.
int64_t GpuExpertWorkspaceBytes(const ActivationWidths& widths, int64_t step_tokens) {
  constexpr int64_t kPaddingPerChoice = 4;
  constexpr int64_t kSmallestGroup = 8;
  constexpr int64_t kLargestGroup = 128;
  constexpr int64_t kExtraBytesPerRow = 16;
  constexpr int64_t kBytesPerChoice = 8;
  constexpr int64_t kBandBytes = 32 * kMiB;
  const int64_t choices = step_tokens * widths.used_experts;
  if (choices == 0) return 0;
  const int64_t chosen = std::min(widths.experts, choices);
  const int64_t rows = choices + std::clamp(kPaddingPerChoice * choices, kSmallestGroup * chosen,
                                            kLargestGroup * chosen);
  return rows * (HalfRowBytes(widths.WidestExpertInput()) + kExtraBytesPerRow) +
         choices * kBytesPerChoice + kBandBytes;
}

// A second work list, and its page tables.
int64_t GpuWindowWorkspaceBytes(const HeadsSpec& heads, int64_t step_tokens) {
  constexpr int64_t kItemBytes = 32;
  constexpr int kHeadsPerItem = 16;
  constexpr int64_t kTableBytes = 2 * kMiB;
  return kItemBytes * step_tokens * (2 + heads.count / kHeadsPerItem) + kTableBytes;
}

// Partial results beyond the usual ones, and the f16 rows of the heads' products.
int64_t GpuLatentWorkspaceBytes(const HeadsSpec& heads) {
  constexpr int64_t kPartials = 640;
  constexpr int64_t kExtraBytesPerPartial = 16;
  constexpr int64_t kUsualPartialBytes = 60 * kMiB;
  constexpr int64_t kPassRows = 16384;
  constexpr int64_t kGroupTokens = 128;
  constexpr int64_t kExtraBytesPerRow = 9;
  const int64_t partial_bytes =
      kPartials * heads.count * (kFloatBytes * heads.latent_size + kExtraBytesPerPartial);
  const int64_t rows = std::max(kPassRows, kGroupTokens * heads.count);
  return std::max<int64_t>(partial_bytes - kUsualPartialBytes, 0) +
         rows * (HalfRowBytes(heads.size) + kExtraBytesPerRow);
}

// What the mixers need beyond plain attention.
int64_t GpuMixerWorkspaceBytes(const ModelSpec& spec, int64_t step_tokens) {
  constexpr int64_t kTrailBytesPerSequence = 32;
  int64_t bytes = spec.delta_net() != nullptr ? kTrailBytesPerSequence * step_tokens : 0;
  const HeadsSpec* heads = spec.heads();
  if (heads == nullptr) return bytes;
  if (spec.window() > 0) bytes += GpuWindowWorkspaceBytes(*heads, step_tokens);
  if (heads->latent_size > 0) bytes += GpuLatentWorkspaceBytes(*heads);
  return bytes;
}

}  // namespace

int64_t WorkspaceBytes(const ModelSpec& spec, int step_tokens, Processor processor,
                       bool owns_layers) {
  constexpr int64_t kCpuOwnerBytes = 4 * kMiB;
  constexpr int64_t kCpuThreadBytes = kMiB;
  constexpr int64_t kGpuOwnerBytes = 120 * kMiB;
  constexpr int64_t kGpuExpertWorkerBytes = 48 * kMiB;
  const ActivationWidths widths = MeasureActivations(spec);
  const int64_t prepared_input = step_tokens * widths.WidestInput() * kFloatBytes;
  if (!processor.gpu) {
    return (widths.experts + widths.latent_heads > 0 ? CpuExpertWorkspaceBytes(widths, step_tokens)
                                                     : prepared_input) +
           (owns_layers ? kCpuOwnerBytes + processor.threads * kCpuThreadBytes : 0);
  }
  const int64_t products = prepared_input + GpuExpertWorkspaceBytes(widths, step_tokens);
  if (!owns_layers) return products + kGpuExpertWorkerBytes;
  // Attention's queries and work list, the sampler's weights, and partial sums.
  return products + step_tokens * widths.queries * kFloatBytes +
         2 * kLogitRows * kFloatBytes * spec.vocabulary + kGpuOwnerBytes +
         GpuMixerWorkspaceBytes(spec, step_tokens);
}

}  // namespace weft
