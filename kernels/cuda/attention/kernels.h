// The attention kernels, as the host launches them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/kv_type.h"
#include "kernels/cuda/attention/work.h"
#include "kernels/cuda/device/types.h"
#include "kernels/cuda/runtime/kernel.h"

namespace weft::cuda::attention {

inline constexpr int kHeadSizes[] = {64, 80, 96, 128, 256};
// A latent head's key has this many elements before its value.
inline constexpr int kLatentKeyOnly = 64;
inline constexpr int kLatentSizes[] = {128, 512};

struct Heads {
  int queries = 0;
  int kv = 0;
  int size = 0;
};

// Softmaxes over one split, each for all the heads of a row.
struct Partials {
  float* sums;             // [partial][head][element]: of the values, weighted.
  Floats<2>* normalizers;  // [partial][head]: the maximum and the denominator.
};

// A thread for each kCopiedBytes of a page. Grid: (row, group of threads).
inline constexpr int kCopiedBytes = 16;
struct CopyArguments {
  const Destination* destinations;
  std::byte* cache;
  int64_t page_bytes;
};
Kernel<CopyArguments> CopyPagesKernel();

// A thread for each two elements of a row: of its queries, and then of its keys and their values.
// If it stores nothing, only the rotated pairs have threads.
// Grid: (row, group of threads).
struct RopeArguments {
  const Destination* destinations;
  const float* angles;
  float* queries;
  float* keys;
  const float* values;
  std::byte* cache;  // Null to store nothing.
  Heads heads;
  int pairs;
  bool adjacent;
};
Kernel<RopeArguments> RopeAndStoreKernel();

// A thread for each block of a row's keys, and their values. Grid: (row, group of threads).
struct QuantizeArguments {
  const Destination* destinations;
  const float* keys;
  const float* values;
  std::byte* cache;
  KvType type;
  Heads heads;
};
Kernel<QuantizeArguments> QuantizeAndStoreKernel();
// The same for a latent head, of any type. It has one group of threads.
Kernel<QuantizeArguments> StoreLatentKernel();

// A task is an item for one KV head. Any number of narrow blocks share them out. The wide form is
// never replayed, and has a block for each.
struct AttendArguments {
  const StepHeader* step;
  Form form;
  const WorkItem* items;
  const float* queries;
  const std::byte* cache;
  KvType type;
  float* output;
  Partials partials;
  Round round;
  Heads heads;
  int window;  // At least 1.
  // Scores are in bits, for Exp2. With x = scale * (query . key), one is x, or else
  // cap * (2^x - 1) / (2^x + 1) if there is a cap.
  float scale;
  float cap;
  const float* sinks;
};
struct AttendKernel {
  Kernel<AttendArguments> kernel;
  int tile_queries = 0;
  int least_queries = 0;  // A block is no faster with fewer.
  int most_resident = 0;  // Blocks on a multiprocessor that has the shared memory for them.
};
// The head size is one of kHeadSizes. Quantized types have the portable kernels on either path.
AttendKernel FindAttendKernel(Path path, Form form, int head_size, KvType type);
// The size is one of kLatentSizes. One kernel has both forms.
AttendKernel FindLatentKernel(Path path, int latent_size, KvType type);

// A thread for each output. Grid: (at least the split rows, group of threads).
struct MergeArguments {
  const StepHeader* step;
  Form form;
  const SplitRow* rows;
  Round round;
  Partials partials;
  float* output;
  Heads heads;  // Their size is a value's.
  int window;
  const float* sinks;
};
Kernel<MergeArguments> MergeSplitsKernel();

}  // namespace weft::cuda::attention
