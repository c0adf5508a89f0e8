#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test/self_test.h"
#include "model/footprint.h"
#include "tests/kernels/cuda/harness.h"
#include "tools/weft/models/random_model.h"

namespace weft::testing::backend {
namespace {

class BackendTest : public ::testing::Test {
 protected:
  const cuda::Path path_ = Paths(*OpenStream()).back();
  const std::unique_ptr<CudaBackend> backend_ =
      Must(MakeCudaBackend(Must(cuda::DescribeGpu(0)), {path_, path_}));
  cuda::Stream& stream_ = backend_->stream();
  Random random_{1};
};

// The sum of squares errs by a roundoff a term, which the root halves. Six operations follow.
TEST_F(BackendTest, NormsAsTheReferenceDoes) {
  for (const int columns : {1, 7, 128, 129, 899}) {
    for (const float deviation : {1e-3F, 1e5F}) {
      Guarded expected(5, columns, random_, deviation);
      const Guarded weight(1, columns, random_);
      const OnDevice rows(stream_, expected.view());
      const OnDevice device_weight(stream_, weight.view());
      backend_->RmsNorm(rows.view(), device_weight.view().data, 1e-5F, rows.view());
      Reference()->RmsNorm(expected.view(), weight.Row(0), 1e-5F, expected.view());
      EXPECT_TRUE(Near(rows.Read().view(), expected.view(), [&](int64_t row, int64_t column) {
        return (columns / 2.0 + 6) * kRoundoff * std::abs(expected.Row(row)[column]);
      }));
    }
  }
}

TEST_F(BackendTest, NormSpreadsNonFiniteInputsOverTheirRow) {
  Guarded input(3, 200, random_);
  input.Row(0)[199] = std::nanf("");
  input.Row(1)[3] = std::numeric_limits<float>::infinity();
  const OnDevice rows(stream_, input.view());
  const OnDevice weight(stream_, Guarded(1, 200, random_).view());
  backend_->RmsNorm(rows.view(), weight.view().data, 1e-5F, rows.view());
  const Guarded output = rows.Read();
  EXPECT_EQ(CountFinite(output.view().Rows(0, 2)), 0);
  EXPECT_EQ(CountFinite(output.view().Rows(2, 1)), 200);
}

TEST_F(BackendTest, GathersTheNamedRows) {
  Must(backend_->ReserveWorkspace({8, 131, 1, 1, 64, 1, 300}));
  const Guarded input(5, 131, random_);
  const OnDevice source(stream_, input.view());
  const OnDevice output(stream_, 3, 131);
  const int32_t rows[] = {4, 0, 4};
  backend_->GatherRows(source.view(), rows, output.view());
  backend_->GatherRows(source.view(), {}, output.view().Rows(0, 0));
  const Guarded gathered = output.Read();
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(SameBits(gathered.view().Rows(i, 1), input.view().Rows(rows[i], 1)));
  }
}

// As an expert worker's, this shape has no heads and no vocabulary.
TEST_F(BackendTest, MovesARowForEveryChoice) {
  Must(backend_->ReserveWorkspace(
      {.rows = 2, .input_columns = 131, .experts = 4, .used_experts = 3}));
  const Guarded input(6, 131, random_);
  const OnDevice source(stream_, input.view());
  const OnDevice scattered(stream_, 7, 131);
  const OnDevice gathered(stream_, 6, 131);
  const int32_t rows[] = {6, 0, 4, 1, 5, 2};
  backend_->ScatterRows(source.view(), rows, scattered.view());
  backend_->GatherRows(scattered.view(), rows, gathered.view());
  EXPECT_TRUE(SameBits(scattered.Read().view().Rows(6, 1), input.view().Rows(0, 1)));
  EXPECT_EQ(CountFinite(scattered.Read().view().Rows(3, 1)), 0);
  EXPECT_TRUE(SameBits(gathered.Read().view(), input.view()));
}

TEST_F(BackendTest, KeepsAnExpertWorkersWorkspaceWithinWhatThePlannerAllows) {
  for (const auto& [name, rows] : {std::pair{"tiny-moe", 1}, {"moe", 128}, {"30b-moe", 512}}) {
    const ModelSpec spec = Must(RandomSpec(Must(NamedShape(name)), "Q4_K_M"));
    const ActivationWidths widths = MeasureActivations(spec);
    const auto backend = Must(MakeCudaBackend(stream_.gpu(), {path_, path_}));
    EXPECT_LE(Must(backend->ReserveWorkspace({.rows = rows,
                                              .input_columns = widths.WidestInput(),
                                              .experts = spec.experts()->count,
                                              .used_experts = spec.experts()->used,
                                              .expert_columns = widths.WidestExpertInput()})),
              WorkspaceBytes(spec, rows, {.gpu = true}, /*owns_layers=*/false));
  }
}

TEST_F(BackendTest, RefusesLatentHeadsAndRecurrencesThatItHasNoKernelFor) {
  EXPECT_ERROR(
      backend_->ReserveWorkspace({.heads = 4, .kv_heads = 1, .head_size = 160, .latent_size = 128}),
      "latent size 128 in head size 160: it takes 128 or 512 in one KV head that is 64 larger");
  EXPECT_ERROR(backend_->ReserveWorkspace({.delta_net = {1, 1, 64, 4}}),
               "head size 64 and 4 taps: it takes 32 or 128, and 4");
  EXPECT_ERROR(backend_->ReserveWorkspace({.delta_net = {1, 1, 32, 3}}), "3 taps");
}

TEST_F(BackendTest, OutlivesAnAllocationThatIsTooLarge) {
  EXPECT_ERROR(backend_->Allocate(2 * stream_.gpu().total_bytes), "cuda:0 cannot allocate");
  EXPECT_OK(backend_->Allocate(1024));
  EXPECT_OK(stream_.Finish());
}

TEST_F(BackendTest, PassesItsSelfTestOnTheFastestPath) {
  const cuda::KernelNeeds needs = {
      {TensorType::kQ4_0, TensorType::kQ6_K, TensorType::kF32}, 9, 3, 64, TensorType::kQ6_K};
  const CudaOptions tested = Must(cuda::SelfTest(stream_.gpu(), needs, {path_, path_}));
  EXPECT_EQ(tested.product_path, path_);
  EXPECT_EQ(tested.attention_path, path_);
}

TEST_F(BackendTest, PassesItsSelfTestWithWindowsAndClampedExperts) {
  const cuda::KernelNeeds needs = {.types = {TensorType::kMXFP4},
                                   .heads = 8,
                                   .kv_heads = 1,
                                   .head_size = 64,
                                   .expert_type = TensorType::kMXFP4,
                                   .limits_scores = true,
                                   .expert_activation = Activation::kClampedSilu};
  const CudaOptions tested = Must(cuda::SelfTest(stream_.gpu(), needs, {path_, path_}));
  EXPECT_EQ(tested.product_path, path_);
  EXPECT_EQ(tested.attention_path, path_);
}

TEST_F(BackendTest, PassesItsSelfTestWithLatentHeadsAndDeltaNet) {
  const cuda::KernelNeeds needs = {.types = {TensorType::kF16},
                                   .heads = 16,
                                   .kv_heads = 1,
                                   .head_size = 192,
                                   .latent_size = 128,
                                   .delta_net = {16, 32, 32, 4}};
  const CudaOptions tested = Must(cuda::SelfTest(stream_.gpu(), needs, {path_, path_}));
  EXPECT_EQ(tested.product_path, path_);
  EXPECT_EQ(tested.attention_path, path_);
}

}  // namespace
}  // namespace weft::testing::backend
