// The interface between a stage and the device that it computes on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/activation.h"
#include "base/tensor_type.h"
#include "kernels/choice.h"
#include "kernels/delta_net.h"
#include "kernels/experts.h"
#include "kernels/views.h"

namespace weft {

// A back end's memory. It must not outlive the back end.
using Buffer = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

// A GPU reads weights that are in host memory over its bus, and computes the same bits from them.
enum class Residence { kDevice, kHost };

struct WeightShape {
  TensorType type;
  int64_t rows;      // Outputs.
  int64_t columns;   // Inputs.
  int matrices = 1;  // Experts' matrices are loaded as one stack, each of these rows and columns.
  Residence residence = Residence::kDevice;
};

// Matrices in the layout of the back end that loaded them, in at most LoadedMatrixBytes each.
struct Weights {
  WeightShape shape;
  Buffer data;
};

// Fills `into` with a matrix's bytes in GGUF's layout, from `offset` on. Threads call it at once.
using WeightSource = absl::FunctionRef<absl::Status(int64_t offset, std::span<std::byte> into)>;

// output = scale * (input * transpose(weights) + bias), or output += that.
struct Product {
  const Weights* weights = nullptr;
  Matrix output;
  const float* bias = nullptr;
  bool accumulate = false;
  float scale = 1;
};

// Consecutive experts of one layer, from the one with the id `first`.
struct ExpertWeights {
  int first = 0;
  Weights gate;
  Weights up;
  Weights down;
  Activation activation = Activation::kSilu;
  // None, or all three: [expert][row], from the first of these, and always on the device.
  const float* gate_biases = nullptr;
  const float* up_biases = nullptr;
  const float* down_biases = nullptr;

  int count() const { return gate.shape.matrices; }
};

// The left-hand side of products: `rows`, after RmsNorm if there is a weight for it.
struct ProductInput {
  ConstMatrix rows;
  const float* norm_weight = nullptr;
  float norm_epsilon = 0;
  Matrix scratch;  // Of the same shape, for a back end that does not fuse the norm.
};

// The largest operands that a back end will be given. One with no heads does no attention, and one
// with no vocabulary chooses no tokens.
struct WorkspaceShape {
  int64_t rows = 0;           // RunExperts takes `used_experts` times as many with one choice each.
  int64_t input_columns = 0;  // Of any product.
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int64_t pages = 0;  // In the page tables of one batch, together.
  int vocabulary = 0;
  // Of a layer, and how many a token uses. 0 for a dense model.
  int experts = 0;
  int used_experts = 0;
  int64_t expert_columns = input_columns;  // Of an expert's products.
  KvType kv_type = KvType::kF16;
  int latent_size = 0;      // As in KvCache. Only then is there a HeadMatMul, over `heads`.
  bool trails = false;      // Some caches do.
  DeltaNetShape delta_net;  // With no heads if there is none.
};

// Memory, layouts and a few coarse operations. A back end knows nothing of models or files.
//
// Exactness: each output row's bits depend only on that row's inputs, the weights, and for
// attention or DeltaNet the row's position and its sequence's inputs up to it. They never depend on
// the other rows, their number, the pages' ids or the number of threads.
//
// One thread at a time uses a back end. Operations run in order and allocate nothing; their
// operands' shapes are the caller's responsibility. A non-finite input gives non-finite outputs.
class Backend {
 public:
  virtual ~Backend() = default;

  // Sets aside what the operations need, and returns its size. Call it once, before any of them.
  // It refuses, by name, a shape for which this back end has no kernel.
  virtual absl::StatusOr<int64_t> ReserveWorkspace(const WorkspaceShape& shape) = 0;

  // Zeroed, and aligned for any kernel.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<Weights> LoadWeights(const WeightShape& shape, WeightSource source) = 0;
  // Comes before it computes with weights that another back end, of the same device and options,
  // has loaded and finished.
  virtual void Borrow(const Weights&) {}

  // Waits for the operations before it, and reports a failure in any of them.
  virtual absl::Status Finish() { return absl::OkStatus(); }
  virtual void Upload(std::span<const std::byte> host, void* device) = 0;
  // It finishes first.
  virtual absl::Status Download(const void* device, std::span<std::byte> host) = 0;

  // output[i] = input[rows[i]], and output[rows[i]] = input[i]. `rows` is in host memory, and has
  // at most an entry for each token's every choice of expert.
  virtual void GatherRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) = 0;
  virtual void ScatterRows(ConstMatrix input, std::span<const int32_t> rows, Matrix output) = 0;

  // Divides each row by its root mean square and multiplies it by `weight`. May work in place.
  virtual void RmsNorm(ConstMatrix input, const float* weight, float epsilon, Matrix output) = 0;

  // The matrices have one shape, and may be the same.
  virtual void Apply(Elementwise operation, ConstMatrix operand, float scale, Matrix target) = 0;
  // Each row of `output` is one of `left` and then one of `right`. They may have a row for each
  // token's every head.
  virtual void JoinRows(ConstMatrix left, ConstMatrix right, Matrix output) = 0;

  // Products of one input, which is prepared for them once. Their types may differ.
  virtual void MatMul(const ProductInput& input, std::span<const Product> products) = 0;

  // output = activation(input * transpose(gate), input * transpose(up)).
  virtual void GatedMatMul(const ProductInput& input, const Weights& gate, const Weights& up,
                           Activation activation, Matrix output) = 0;

  // Rows are divided among heads, and each head's part is multiplied by its own matrix of `stack`.
  // A part is no longer than the workspace's head size.
  virtual void HeadMatMul(ConstMatrix input, const Weights& stack, Matrix output) = 0;

  // Fills `routes` from a row of logits for each token, and adds 1 to an expert's entry of
  // `counts`, which may wrap, for each token that chose it. Equal logits give equal routes on all
  // back ends. Logits that are not finite give distinct, valid experts with weights that are not
  // finite.
  virtual void Route(ConstMatrix logits, const RoutingRule& rule, const Routes& routes,
                     uint32_t* counts) = 0;

  // For each choice of an expert that is among `experts`, sets that choice's row of `outputs` to
  // down(activation(gate(x), up(x))), where x is its token's row of `input`. Other rows stay as
  // they are, whatever ids their choices have. A row has the bits that GatedMatMul and MatMul would
  // give it. It reads no routing weights, and `inner` is scratch with a row for each choice.
  virtual void RunExperts(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                          Matrix inner, Matrix outputs) = 0;

  virtual void MixExperts(const Mixture& mixture, Matrix residual) = 0;

  // Says whose rows the next three operations get, until the next call. `batch` lives that long.
  virtual void SetBatch(Batch batch) = 0;
  // Follows each SetBatch if layers have windows or recurrent states: the same rows, with the pages
  // of those layers. A table's entries before the first row's window are in range, but stale. For
  // recurrent layers it has one entry, the sequence's state, which a step may first copy from a
  // state that it also advances.
  virtual void SetTrail(Batch trail) = 0;

  // Makes the batch's copies of pages, rotates queries and keys in place, and then rounds keys and
  // values into the cache. With a latent one it reads no `values`.
  virtual void RopeAndStore(const Rope& rope, Matrix queries, Matrix keys, ConstMatrix values,
                            const KvCache& cache) = 0;

  // Causal attention over the cache, which already holds the batch's own keys and values. Query
  // head h reads KV head h / (heads / kv_heads).
  virtual void Attention(ConstMatrix queries, const KvCache& cache, const AttentionScores& scores,
                         Matrix output) = 0;

  // Makes the trail's copies of states, and advances each state by its sequence's rows. A sequence
  // at position 0 finds anything in its state. `output` has the shape of the values.
  virtual void RunDeltaNet(const DeltaNet& layer, const DeltaNetInputs& inputs, Matrix output) = 0;

  // How many whole pages the batch's latest Attention read, replayed or not.
  virtual int64_t PagesRead() const = 0;

  // Answers a request for each row of `logits`, of which there are at most kMostChoiceRows. Like
  // Download it waits, once, and cannot be replayed. It may allocate host memory. Equal logits
  // give equal answers on all back ends.
  virtual absl::StatusOr<std::vector<ChoiceResult>> Choose(
      ConstMatrix logits, std::span<const ChoiceRequest> requests) = 0;

  // Whether the batch is one whose operations Replay would record.
  virtual bool CanReplay() const { return false; }
  // Runs `operations`, or a recording of those that an earlier call had for as many rows.
  // They must be the same, with the same operands, and pass no host memory.
  virtual void Replay(absl::FunctionRef<void()> operations) { operations(); }
};

}  // namespace weft
