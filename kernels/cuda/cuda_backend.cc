#include "kernels/cuda/cuda_backend.h"

#include <algorithm>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/attention/paged_attention.h"
#include "kernels/cuda/delta_net/recurrence.h"
#include "kernels/cuda/matmul/multiplier.h"
#include "kernels/cuda/mixture/mixture.h"
#include "kernels/cuda/rows_kernels.h"
#include "kernels/cuda/runtime/graph_cache.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/sampling/chooser.h"

namespace weft {
namespace cuda {
namespace {

// A graph is recorded for each number of decoding sequences. This covers the default slots.
constexpr size_t kMostGraphs = 64;
// Up to this many tokens share one group, which reads experts on the host where they are.
constexpr size_t kMostUnbandedRows = 8;

bool Copies(Batch batch) {
  return std::ranges::any_of(batch, [](const auto& rows) { return rows.copied_page != kNoPage; });
}

class StreamBackend final : public CudaBackend {
 public:
  StreamBackend(std::unique_ptr<Stream> stream, const CudaOptions& options)
      : stream_(std::move(stream)),
        rows_path_(std::min(options.product_path, options.attention_path)),
        mul_mat_q_(options.mul_mat_q),
        multiplier_(*stream_, options.product_path, options.mul_mat_q, options.threads),
        attention_(*stream_, options.attention_path),
        recurrence_(*stream_, rows_path_),
        chooser_(*stream_, rows_path_),
        graphs_(*stream_, kMostGraphs) {}

  Stream& stream() override { return *stream_; }

  absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape) override {
    shape_ = shape;
    most_moved_rows_ = shape.rows * std::max(shape.used_experts, 1);
    const int64_t index_bytes = most_moved_rows_ * int64_t{sizeof(int32_t)};
    WEFT_ASSIGN_OR_RETURN(const int64_t attention_bytes, attention_.ReserveWorkspace(shape));
    WEFT_ASSIGN_OR_RETURN(const int64_t state_bytes, recurrence_.ReserveWorkspace(shape));
    WEFT_ASSIGN_OR_RETURN(const int64_t product_bytes, multiplier_.ReserveWorkspace(shape));
    WEFT_ASSIGN_OR_RETURN(const int64_t choice_bytes, chooser_.ReserveWorkspace(shape));
    WEFT_ASSIGN_OR_RETURN(moved_rows_, stream_->Allocate(index_bytes));
    return attention_bytes + state_bytes + product_bytes + choice_bytes + index_bytes;
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override { return stream_->Allocate(bytes); }

  absl::StatusOr<Weights> LoadWeights(const WeightShape& shape, WeightSource source) override {
    WEFT_ASSIGN_OR_RETURN(Weights weights, multiplier_.Load(shape, source));
    Borrow(weights);
    return weights;
  }

  void Borrow(const Weights& weights) override {
    reads_host_ |= weights.shape.residence == Residence::kHost;
  }

  absl::Status Finish() override { return stream_->Finish(); }

  void Upload(std::span<const std::byte> host, void* device) override {
    stream_->Upload(host, device);
  }

  absl::Status Download(const void* device, std::span<std::byte> host) override {
    return stream_->Download(device, host);
  }

  void GatherRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) override {
    MoveRows(input, rows, output, /*scatters=*/false);
  }

  void ScatterRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) override {
    MoveRows(input, rows, output, /*scatters=*/true);
  }

  void RmsNorm(ConstMatrix input, const float* weight, float epsilon, Matrix output) override {
    Launch(*stream_, rows_path_, RmsNormKernel(), {static_cast<int>(input.rows)},
           {input.data, weight, output.data, static_cast<int>(input.columns), epsilon});
  }

  void Apply(Elementwise operation, ConstMatrix operand, float scale, Matrix target) override {
    const int64_t count = target.rows * target.columns;
    if (count == 0) return;
    Launch(*stream_, rows_path_, ApplyKernel(),
           {static_cast<int>(DivideRoundingUp(count, kAppliedElements))},
           {operation, operand.data, scale, target.data, count});
  }

  void JoinRows(ConstMatrix left, ConstMatrix right, Matrix output) override {
    if (output.rows == 0) return;
    Launch(*stream_, rows_path_, JoinRowsKernel(), {static_cast<int>(output.rows)},
           {left.data, right.data, output.data, static_cast<int>(left.columns),
            static_cast<int>(right.columns)});
  }

  void MatMul(const ProductInput& input, std::span<const Product> products) override {
    multiplier_.Multiply(input, products);
  }

  void GatedMatMul(const ProductInput& input, const Weights& gate, const Weights& up,
                   Activation activation, Matrix output) override {
    multiplier_.MultiplyGated(input, gate, up, activation, output);
  }

  void HeadMatMul(ConstMatrix input, const Weights& stack, Matrix output) override {
    multiplier_.MultiplyHeads(input, stack, output);
  }

  void Route(ConstMatrix logits, const RoutingRule& rule, const Routes& routes,
             uint32_t* counts) override {
    cuda::Route(*stream_, rows_path_, logits, rule, routes, counts);
  }

  void RunExperts(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                  Matrix inner, Matrix outputs) override {
    multiplier_.RunExperts(input, routes, experts, inner, outputs);
  }

  void MixExperts(const Mixture& mixture, Matrix residual) override {
    Mix(*stream_, rows_path_, mixture, residual);
  }

  void SetBatch(Batch batch) override {
    bool replayable = std::ranges::all_of(batch, [](const auto& one) { return one.rows == 1; });
    if (shape_.heads > 0) {
      attention_.SetBatch(batch);
      replayable = attention_.plan().replayable;
    }
    decoding_rows_ = replayable ? batch.size() : 0;
    copies_ = Copies(batch) ? 1 : 0;
  }

  void SetTrail(Batch trail) override {
    if (shape_.heads > 0 && shape_.trails) attention_.SetTrail(trail);
    if (shape_.delta_net.value_heads > 0) recurrence_.SetTrail(trail);
    copies_ |= Copies(trail) ? 2 : 0;
  }

  void RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                    const KvCache& cache) override {
    attention_.RopeAndStore(rope, queries, keys, values, cache);
  }

  void Attention(ConstMatrix queries, const KvCache& cache, const AttentionScores& scores,
                 Matrix output) override {
    attention_.Attend(queries, cache, scores, output);
  }

  void RunDeltaNet(const DeltaNet& layer, const DeltaNetInputs& inputs, Matrix output) override {
    recurrence_.Run(layer, inputs, output);
  }

  int64_t PagesRead() const override { return attention_.plan().pages_read; }

  absl::StatusOr<std::vector<ChoiceResult>> Choose(
      ConstMatrix logits, std::span<const ChoiceRequest> requests) override {
    return chooser_.Choose(logits, requests);
  }

  // A step with a prompt in it outlasts its launches, and its shape seldom comes again. Bands of
  // experts from the host outlast theirs too, and would make graphs of many thousand nodes.
  bool CanReplay() const override {
    return decoding_rows_ > 0 && mul_mat_q_ &&
           (!reads_host_ || decoding_rows_ <= kMostUnbandedRows);
  }

  void Replay(absl::FunctionRef<void()> operations) override {
    if (!CanReplay()) return operations();
    graphs_.Run(4 * decoding_rows_ + copies_, operations);
  }

 private:
  void MoveRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output, bool scatters) {
    if (rows.empty()) return;
    WEFT_CHECK(std::ssize(rows) <= most_moved_rows_);
    stream_->Upload(std::as_bytes(rows), moved_rows_.get());
    Launch(*stream_, rows_path_, MoveRowsKernel(), {static_cast<int>(rows.size())},
           {input.data, reinterpret_cast<const int32_t*>(moved_rows_.get()), output.data,
            static_cast<int>(input.columns), scatters});
  }

  const std::unique_ptr<Stream> stream_;
  const Path rows_path_;  // These kernels have one form. The path decides only if they overlap.
  const bool mul_mat_q_;
  Multiplier multiplier_;
  PagedAttention attention_;
  Recurrence recurrence_;
  Chooser chooser_;
  GraphCache graphs_;
  WorkspaceShape shape_;
  bool reads_host_ = false;
  int64_t most_moved_rows_ = 0;
  Buffer moved_rows_;
  // A graph's launches depend on these.
  size_t decoding_rows_ = 0;  // Of a batch that can be replayed.
  int copies_ = 0;            // A bit for the batch, and one for the trail.
};

}  // namespace
}  // namespace cuda

absl::StatusOr<std::unique_ptr<CudaBackend>> MakeCudaBackend(const cuda::Gpu& gpu,
                                                             const CudaOptions& options) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<cuda::Stream> stream, cuda::Stream::Create(gpu));
  return std::make_unique<cuda::StreamBackend>(std::move(stream), options);
}

}  // namespace weft
