#include <cmath>
#include <filesystem>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/quant/codec.h"
#include "model/gguf/model_file.h"
#include "model/gguf/writer.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tools/weft/models/convert.h"
#include "tools/weft/models/random_model.h"
#include "tools/weft/models/random_weights.h"

namespace weft::models_test {

using enum TensorType;
using testing::Must;
using testing::ReadFile;

class ModelsTest : public ::testing::Test {
 protected:
  // Every tensor is F32 and repeats `values`.
  void WriteInput(const std::vector<gguf::TensorInfo>& tensors, const std::vector<float>& values) {
    const auto writer = Must(gguf::Writer::Create(input_, {}, tensors));
    std::vector<float> all(gguf::TotalBytes(tensors) / sizeof(float));
    for (size_t i = 0; i < all.size(); ++i) all[i] = values[i % values.size()];
    ASSERT_OK(writer->Append(std::as_bytes(std::span(all))));
    ASSERT_OK(writer->Commit());
  }

  std::string_view TypeOf(std::string_view tensor) const {
    return Name(Must(gguf::ModelFile::Open(output_))->Find(tensor)->type);
  }

  static std::vector<std::byte> FirstTensor(const std::string& path) {
    const auto model = Must(gguf::ModelFile::Open(path));
    std::vector<std::byte> bytes(model->tensors().front().bytes());
    EXPECT_OK(model->Read(model->tensors().front(), 0, bytes));
    return bytes;
  }

  const testing::TemporaryFolder folder_;
  const std::string input_ = folder_.Path("in.gguf");
  const std::string output_ = folder_.Path("out.gguf");
};

TEST_F(ModelsTest, ConversionChoosesEachTensorsType) {
  WriteInput({{"token_embd.weight", kF32, {32, 2}},
              {"blk.0.attn_norm.weight", kF32, {32}},
              {"blk.0.attn_q.weight", kF32, {32, 2}},
              {"blk.0.attn_q.bias", kF32, {32}},
              {"blk.0.ffn_down.weight", kF32, {48, 2}},
              {"output.weight", kF32, {32, 2}}},
             {1, -2, 3});
  ASSERT_OK(ConvertModel(input_, output_, Must(ParseMix("Q5_1")), 1));
  EXPECT_EQ(TypeOf("token_embd.weight"), "Q8_0");
  EXPECT_EQ(TypeOf("blk.0.attn_norm.weight"), "F32");
  EXPECT_EQ(TypeOf("blk.0.attn_q.weight"), "Q5_1");
  EXPECT_EQ(TypeOf("blk.0.attn_q.bias"), "F32");
  EXPECT_EQ(TypeOf("blk.0.ffn_down.weight"), "F16");
  EXPECT_EQ(TypeOf("output.weight"), "Q8_0");
  ASSERT_OK(ConvertModel(input_, output_, Must(ParseMix("BF16")), 1));
  EXPECT_EQ(TypeOf("output.weight"), "BF16");
}

TEST_F(ModelsTest, ConversionInPiecesEqualsEncodingTheWhole) {
  std::mt19937 random(1);
  std::vector<float> values(96 * 90001);  // More than one write, and a ragged last piece.
  for (float& value : values) value = static_cast<float>(random() % 2001) - 1000;
  WriteInput({{"m.weight", kF32, {96, 90001}}}, values);
  std::vector<std::byte> expected(RowBytes(kQ4_1, std::ssize(values)));
  EncodeRow(kQ4_1, values, expected.data());
  for (const int threads : {1, 3}) {
    ASSERT_OK(ConvertModel(input_, output_, Must(ParseMix("Q4_1")), threads));
    EXPECT_TRUE(FirstTensor(output_) == expected) << threads;
  }
}

TEST_F(ModelsTest, ConversionRefusesBadWeightsAndKeepsTheOldOutput) {
  testing::WriteFile(output_, "old");
  WriteInput({{"m.weight", kF32, {32, 2}}}, {1, std::numeric_limits<float>::quiet_NaN()});
  EXPECT_ERROR(ConvertModel(input_, output_, Must(ParseMix("F32")), 2),
               "tensor m.weight holds a NaN");
  WriteInput({{"m.weight", kF32, {32, 2}}}, {1, -1e20F});
  for (const char* type : {"F16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"}) {
    EXPECT_ERROR(ConvertModel(input_, output_, Must(ParseMix(type)), 2),
                 "tensor m.weight holds -1e+20");
  }
  EXPECT_EQ(ReadFile(output_), "old");
  EXPECT_OK(ConvertModel(input_, output_, Must(ParseMix("BF16")), 2));
}

TEST_F(ModelsTest, ConversionRefusesToOverwriteItsInputByAnyName) {
  WriteInput({{"m.weight", kF32, {32, 2}}}, {1});
  std::filesystem::create_symlink(input_, output_);
  EXPECT_ERROR(ConvertModel(input_, input_, Must(ParseMix("F16")), 1), "is the input");
  EXPECT_ERROR(ConvertModel(output_, input_, Must(ParseMix("F16")), 1), "is the input");
}

TEST(RandomWeightsTest, EveryTypeHasTheStatedMeanAndDeviation) {
  constexpr int kCount = 1 << 20;
  for (const TensorTypeInfo& info : TensorTypes()) {
    if (!info.supported) continue;
    std::vector<std::byte> blocks(RowBytes(info.type, kCount));
    RandomWeights(1).Fill(info.type, blocks);
    std::vector<float> values(kCount);
    DecodeRow(info.type, blocks.data(), values);
    double sum = 0;
    double squares = 0;
    for (const float value : values) {
      sum += value;
      squares += value * value;
    }
    // Blocks are independent, and the scale comes from a sample of 256 of them.
    EXPECT_NEAR(sum / kCount, 0, 4 * 0.02 / std::sqrt(kCount / info.block_size)) << info.name;
    EXPECT_NEAR(std::sqrt(squares / kCount), 0.02, 0.02 / std::sqrt(256)) << info.name;
  }
}

TEST_F(ModelsTest, ARandomModelDependsOnItsSeedAndMixesTypes) {
  const RandomShape tiny = Must(NamedShape("tiny"));
  ASSERT_OK(WriteRandomModel(tiny, "q4_k_m", 1, input_));
  ASSERT_OK(WriteRandomModel(tiny, "Q4_K_M", 1, output_));
  EXPECT_TRUE(ReadFile(input_) == ReadFile(output_));
  ASSERT_OK(WriteRandomModel(tiny, "Q4_K_M", 2, output_));
  EXPECT_TRUE(FirstTensor(input_) != FirstTensor(output_));

  EXPECT_EQ(TypeOf("blk.0.ffn_down.weight"), "Q4_K");
  EXPECT_EQ(TypeOf("blk.2.ffn_down.weight"), "Q6_K");
  EXPECT_EQ(TypeOf("blk.1.attn_output.weight"), "Q5_0");
  EXPECT_EQ(TypeOf("output.weight"), "Q6_K");
  EXPECT_ERROR(NamedShape("2b"), "tiny, 1b, 7b, 8b, 70b, tiny-moe");
  EXPECT_ERROR(WriteRandomModel(tiny, "TQ1_0", 1, output_), "TQ1_0");
}

TEST(RandomSpecTest, HasThePublishedSizesOfQwen3) {
  const ModelSpec spec = Must(RandomSpec(Must(NamedShape("235b-moe")), "F16"));
  const auto size = [](const TensorSpec& tensor) { return tensor.rows * tensor.columns; };
  int64_t total = size(spec.embedding) + size(spec.head.output);
  int64_t active = total;
  for (const auto& [mixer, feed_forward] : spec.layers) {
    const ExpertsSpec& experts = *feed_forward.experts;
    const auto& attention = std::get<AttentionSpec>(mixer.core);
    const int64_t fixed = 2 * size(attention.query.weight) + 2 * size(attention.key.weight);
    total += fixed + 3 * size(experts.stacks.up) * experts.stacks.up.matrices;
    active += fixed + 3 * size(experts.stacks.up) * experts.used;
  }
  EXPECT_EQ(total / 1'000'000'000, 235);
  EXPECT_EQ(active / 1'000'000'000, 22);
}

TEST(RandomSpecTest, EachFamilyHasItsOwnWays) {
  const auto spec_of = [](const char* architecture, int shared_inner = 0) {
    RandomShape shape = Must(NamedShape("tiny-moe"));
    shape.architecture = architecture;
    shape.shared_inner = shared_inner;
    return RandomSpec(shape, "Q4_0");
  };
  EXPECT_TRUE(Must(spec_of("llama")).experts()->renormalize);
  EXPECT_TRUE(Must(spec_of("qwen2moe", 64)).experts()->shared_gate);
  EXPECT_EQ(std::get<AttentionSpec>(Must(spec_of("olmoe")).layers[0].mixer.core).key_norm->columns,
            2 * 64);
  EXPECT_FALSE(Must(spec_of("granitemoe")).layers[0].feed_forward.dense);
  EXPECT_EQ(Must(spec_of("granitemoe", 64)).layers[0].feed_forward.dense->up.rows, 64);
  EXPECT_ERROR(spec_of("qwen2"), "has no experts");
  EXPECT_ERROR(spec_of("mamba"), "mamba");
}

}  // namespace weft::models_test
