#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/parallel.h"
#include "kernels/quant/codec.h"

namespace weft::cpu {
namespace {

static_assert(kMatrixRowPadding % kPanelRows == 0);

// A chunk stays in the L2 cache between reading and packing. A task spans about one huge page, so
// that threads seldom fault in the same one.
constexpr int64_t kLoadChunkBytes = 128 * kKiB;
constexpr int64_t kChunksPerLoadTask = 16;

int64_t PanelCount(int64_t rows) { return DivideRoundingUp(rows, kPanelRows); }

// In cycles. The first few tokens hide behind reading the weights.
int64_t PanelCost(ConstMatrix pass) { return pass.columns * (pass.rows + 4) / 2; }

PanelOutput OutputOf(Matrix output, int64_t panel) {
  const int64_t first = panel * kPanelRows;
  return {.data = output.data + first,
          .stride = output.columns,
          .tokens = static_cast<int>(output.rows),
          .columns = static_cast<int>(std::min<int64_t>(kPanelRows, output.columns - first))};
}

// Calls body(first, count) for passes of nearly equal size, since each reads all the weights.
template <typename Body>
void ForEachPass(int64_t rows, Body body) {
  int64_t first = 0;
  for (int64_t passes = DivideRoundingUp(rows, kPassTokens); passes > 0; --passes) {
    const int64_t count = (rows - first) / passes;
    body(first, count);
    first += count;
  }
}

}  // namespace

// The products of a matrix's panels with one pass.
class Multiplier::Panels {
 public:
  Panels(PanelKernel kernel, const PanelProduct& first)
      : kernel_(kernel), first_(first), bytes_(kPanelRows * RowBytes(first.type, first.columns)) {}

  void Multiply(int64_t panel, PanelSums& sums) const {
    PanelProduct product = first_;
    product.panel += panel * bytes_;
    kernel_.multiply(product, sums);
  }

 private:
  PanelKernel kernel_;
  PanelProduct first_;
  int64_t bytes_;
};

absl::StatusOr<int64_t> Multiplier::ReserveWorkspace(const WorkspaceShape& shape) {
  limits_ = shape;
  const int64_t row_blocks = shape.input_columns / ActivationBlock::kSize;
  const int64_t blocks = std::min<int64_t>(shape.rows, kPassTokens) * row_blocks;
  const auto bytes =
      static_cast<int64_t>(2 * blocks * sizeof(ActivationBlock) + row_blocks * sizeof(TokenSet));
  WEFT_ASSIGN_OR_RETURN(workspace_, MapMemory(bytes));
  quantized_.blocks = reinterpret_cast<ActivationBlock*>(workspace_.get());
  quantized_.remainders = quantized_.blocks + blocks;
  quantized_.has_remainder = reinterpret_cast<TokenSet*>(quantized_.remainders + blocks);
  return bytes;
}

absl::StatusOr<Weights> Multiplier::Load(const WeightShape& shape, WeightSource source) {
  if (!CanDecode(shape.type)) return Unimplemented("no kernel for {} weights", Name(shape.type));
  if (shape.rows < 1 || shape.columns < 1 || shape.columns % Describe(shape.type).block_size != 0) {
    return InvalidArgument("a {} matrix cannot have {} rows of {} columns", Name(shape.type),
                           shape.rows, shape.columns);
  }
  const PanelKernel kernel = KernelFor(shape.type);
  const int64_t row_bytes = RowBytes(shape.type, shape.columns);
  const int64_t panel_bytes = kPanelRows * row_bytes;
  const int64_t file_bytes = shape.rows * row_bytes;
  const int64_t chunk_bytes = RoundUp(kLoadChunkBytes, panel_bytes);
  const int64_t task_bytes = kChunksPerLoadTask * chunk_bytes;
  WEFT_ASSIGN_OR_RETURN(Buffer data, MapHugePages(PanelCount(shape.rows) * panel_bytes));
  WEFT_ASSIGN_OR_RETURN(const Buffer staging, MapMemory(pool_.threads() * chunk_bytes));

  const auto load_chunk = [&](int64_t offset, std::byte* rows) -> absl::Status {
    const int64_t bytes = std::min(chunk_bytes, file_bytes - offset);
    if (kernel.pack == nullptr) return source(offset, std::span(data.get() + offset, bytes));
    WEFT_RETURN_IF_ERROR(source(offset, std::span(rows, bytes)));
    std::fill(rows + bytes, rows + RoundUp(bytes, panel_bytes), std::byte{0});
    for (int64_t done = 0; done < bytes; done += panel_bytes) {
      kernel.pack(rows + done, row_bytes, data.get() + offset + done);
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(pool_.threads());
  pool_.ParallelFor(DivideRoundingUp(file_bytes, task_bytes), [&](int64_t task, int thread) {
    const int64_t end = std::min(file_bytes, (task + 1) * task_bytes);
    for (int64_t at = task * task_bytes; at < end && statuses[thread].ok(); at += chunk_bytes) {
      statuses[thread] = load_chunk(at, staging.get() + thread * chunk_bytes);
    }
  });
  for (const absl::Status& status : statuses) WEFT_RETURN_IF_ERROR(status);
  return Weights{shape, std::move(data)};
}

void Multiplier::Multiply(ConstMatrix input, std::span<const Product> products) {
  int64_t all_panels = 0;
  bool reads_blocks = false;
  for (const Product& product : products) {
    all_panels += PanelCount(product.weights->shape.rows);
    reads_blocks |= KernelFor(product.weights->shape.type).reads_blocks;
  }
  ForEachPass(input.rows, [&](int64_t first_row, int64_t rows) {
    const ConstMatrix pass = input.Rows(first_row, rows);
    if (reads_blocks) Quantize(pass);
    // The products' panels are numbered consecutively, so that one loop covers them all.
    ParallelRanges(pool_, all_panels, PanelCost(pass), [&](int64_t begin, int64_t end) {
      PanelSums sums;
      for (const Product& product : products) {
        const Panels panels = PanelsOf(*product.weights, pass);
        const int64_t count = PanelCount(product.weights->shape.rows);
        for (int64_t panel = std::max<int64_t>(begin, 0); panel < std::min(end, count); ++panel) {
          panels.Multiply(panel, sums);
          kernels_.store(sums, product.bias ? product.bias + panel * kPanelRows : nullptr,
                         product.accumulate, OutputOf(product.output.Rows(first_row, rows), panel));
        }
        begin -= count;
        end -= count;
      }
    });
  });
}

void Multiplier::MultiplyGated(ConstMatrix input, const Weights& gate, const Weights& up,
                               Matrix output) {
  const bool reads_blocks =
      KernelFor(gate.shape.type).reads_blocks || KernelFor(up.shape.type).reads_blocks;
  ForEachPass(input.rows, [&](int64_t first_row, int64_t rows) {
    const ConstMatrix pass = input.Rows(first_row, rows);
    if (reads_blocks) Quantize(pass);
    const Panels gate_panels = PanelsOf(gate, pass);
    const Panels up_panels = PanelsOf(up, pass);
    const int64_t count = PanelCount(gate.shape.rows);
    ParallelRanges(pool_, count, 2 * PanelCost(pass), [&](int64_t begin, int64_t end) {
      PanelSums gate_sums;
      PanelSums up_sums;
      for (int64_t panel = begin; panel < end; ++panel) {
        gate_panels.Multiply(panel, gate_sums);
        up_panels.Multiply(panel, up_sums);
        kernels_.store_gated(gate_sums, up_sums, OutputOf(output.Rows(first_row, rows), panel));
      }
    });
  });
}

Multiplier::Panels Multiplier::PanelsOf(const Weights& weights, ConstMatrix pass) const {
  return Panels(KernelFor(weights.shape.type), {.type = weights.shape.type,
                                                .panel = weights.data.get(),
                                                .columns = pass.columns,
                                                .tokens = static_cast<int>(pass.rows),
                                                .inputs = pass.data,
                                                .quantized = quantized_});
}

void Multiplier::Quantize(ConstMatrix pass) {
  WEFT_CHECK(pass.rows <= limits_.rows && pass.columns <= limits_.input_columns);
  quantized_.tokens = static_cast<int>(pass.rows);
  std::fill_n(quantized_.has_remainder, pass.columns / ActivationBlock::kSize, TokenSet{});
  ParallelRanges(pool_, pass.rows, pass.columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      kernels_.quantize(pass.Row(row), pass.columns, static_cast<int>(row), quantized_);
    }
  });
}

}  // namespace weft::cpu
