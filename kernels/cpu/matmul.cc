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

int64_t PanelCost(ConstMatrix pass) { return pass.columns * PassCost(pass.rows) / 2; }

}  // namespace

absl::StatusOr<int64_t> Multiplier::ReserveWorkspace(const WorkspaceShape& shape) {
  return quantized_.Reserve(1, std::min<int64_t>(shape.rows, kPassTokens), shape.input_columns);
}

absl::StatusOr<Weights> Multiplier::Load(const WeightShape& shape, WeightSource source) {
  if (!CanDecode(shape.type)) return Unimplemented("no kernel for {} weights", Name(shape.type));
  if (shape.rows < 1 || shape.columns < 1 || shape.columns % Describe(shape.type).block_size != 0) {
    return InvalidArgument("a {} matrix cannot have {} rows of {} columns", Name(shape.type),
                           shape.rows, shape.columns);
  }
  if (shape.matrices < 1) return InvalidArgument("a stack cannot have {} matrices", shape.matrices);
  const PanelKernel kernel = kernels_.panel_kernel(shape.type, mul_mat_q_);
  const int64_t row_bytes = RowBytes(shape.type, shape.columns);
  const int64_t panel_bytes = kPanelRows * row_bytes;
  const int64_t file_bytes = shape.rows * row_bytes;  // Of each matrix, as is the next.
  const int64_t loaded_bytes = PanelCount(shape.rows) * panel_bytes;
  const int64_t chunk_bytes = RoundUp(kLoadChunkBytes, panel_bytes);
  const int64_t matrix_chunks = DivideRoundingUp(file_bytes, chunk_bytes);
  WEFT_ASSIGN_OR_RETURN(Buffer data, MapHugePages(shape.matrices * loaded_bytes));
  WEFT_ASSIGN_OR_RETURN(const Buffer staging, MapMemory(pool_.threads() * chunk_bytes));

  const auto load_chunk = [&](int64_t chunk, std::byte* rows) -> absl::Status {
    const int64_t matrix = chunk / matrix_chunks;
    const int64_t offset = chunk % matrix_chunks * chunk_bytes;
    const int64_t bytes = std::min(chunk_bytes, file_bytes - offset);
    const int64_t from = matrix * file_bytes + offset;
    std::byte* to = data.get() + matrix * loaded_bytes + offset;
    if (kernel.pack == nullptr) return source(from, std::span(to, bytes));
    WEFT_RETURN_IF_ERROR(source(from, std::span(rows, bytes)));
    std::fill(rows + bytes, rows + RoundUp(bytes, panel_bytes), std::byte{0});
    for (int64_t done = 0; done < bytes; done += panel_bytes) {
      kernel.pack(rows + done, row_bytes, to + done);
    }
    return absl::OkStatus();
  };
  const int64_t chunks = shape.matrices * matrix_chunks;
  std::vector<absl::Status> statuses(pool_.threads());
  pool_.ParallelFor(DivideRoundingUp(chunks, kChunksPerLoadTask), [&](int64_t task, int thread) {
    const int64_t end = std::min(chunks, (task + 1) * kChunksPerLoadTask);
    for (int64_t at = task * kChunksPerLoadTask; at < end && statuses[thread].ok(); ++at) {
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
    const PanelMatrix matrix = PanelsOf(*product.weights);
    all_panels += matrix.panels();
    reads_blocks |= matrix.reads_blocks();
  }
  ForEachPass(input.rows, [&](int64_t first_row, int64_t rows) {
    const ConstMatrix pass = input.Rows(first_row, rows);
    const QuantizedPass quantized = reads_blocks ? Quantize(pass) : QuantizedPass{};
    // The products' panels are numbered consecutively, so that one loop covers them all.
    ParallelRanges(pool_, all_panels, PanelCost(pass), [&](int64_t begin, int64_t end) {
      PanelSums sums;
      for (const Product& product : products) {
        const PanelMatrix matrix = PanelsOf(*product.weights);
        const int64_t count = matrix.panels();
        for (int64_t panel = std::max<int64_t>(begin, 0); panel < std::min(end, count); ++panel) {
          matrix.Multiply(0, panel, pass, quantized, sums);
          kernels_.store(sums, product.bias ? product.bias + panel * kPanelRows : nullptr,
                         product.scale, product.accumulate,
                         OutputOf(product.output.Rows(first_row, rows), panel));
        }
        begin -= count;
        end -= count;
      }
    });
  });
}

void Multiplier::MultiplyGated(ConstMatrix input, const Weights& gate, const Weights& up,
                               Activation activation, Matrix output) {
  const PanelMatrix gate_matrix = PanelsOf(gate);
  const PanelMatrix up_matrix = PanelsOf(up);
  const bool reads_blocks = gate_matrix.reads_blocks() || up_matrix.reads_blocks();
  ForEachPass(input.rows, [&](int64_t first_row, int64_t rows) {
    const ConstMatrix pass = input.Rows(first_row, rows);
    const QuantizedPass quantized = reads_blocks ? Quantize(pass) : QuantizedPass{};
    const int64_t count = gate_matrix.panels();
    ParallelRanges(pool_, count, 2 * PanelCost(pass), [&](int64_t begin, int64_t end) {
      PanelSums gate_sums;
      PanelSums up_sums;
      for (int64_t panel = begin; panel < end; ++panel) {
        gate_matrix.Multiply(0, panel, pass, quantized, gate_sums);
        up_matrix.Multiply(0, panel, pass, quantized, up_sums);
        kernels_.store_gated(gate_sums, up_sums, {activation},
                             OutputOf(output.Rows(first_row, rows), panel));
      }
    });
  });
}

QuantizedPass Multiplier::Quantize(ConstMatrix pass) {
  quantized_.Clear(1, pass.rows, pass.columns);
  const QuantizedPass quantized = quantized_.Pass(0, 0, pass.rows, pass.columns);
  ParallelRanges(pool_, pass.rows, pass.columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      kernels_.quantize(pass.Row(row), pass.columns, static_cast<int>(row), quantized);
    }
  });
  return quantized;
}

}  // namespace weft::cpu
