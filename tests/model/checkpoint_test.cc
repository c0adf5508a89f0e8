// Whole checkpoints are tested against llama.cpp in tests/conformance/test_import.py.
#include <string>

#include "gmock/gmock.h"
#include "model/checkpoint/json.h"
#include "model/checkpoint/safetensors.h"
#include "model/gguf/encoding.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace weft::checkpoint::checkpoint_test {

using testing::Must;
using testing::WriteFile;

std::string Entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, dtype,
                     shape, offsets);
}

std::string File(const std::string& entries) {
  std::string file;
  gguf::AppendString("{" + entries + "}", file);
  return file + "0123456789abcdef";
}

class SafetensorsTest : public ::testing::Test {
 protected:
  absl::StatusOr<Safetensors> Open(const std::string& contents) {
    WriteFile(folder_.Path(kWeightsFile), contents);
    return Safetensors::Open(folder_.Path());
  }

  const testing::TemporaryFolder folder_;
  const std::string sample_ =
      File(R"("__metadata__": {"format": "pt"}, )" + Entry("a", "BF16", "2, 3", "4, 16") + ", " +
           Entry("b", "F32", "", "0, 4"));
};

TEST_F(SafetensorsTest, ReversesShapesAndReadsData) {
  const Safetensors weights = Must(Open(sample_));
  const gguf::TensorInfo& tensor = weights.tensors().at("a");
  EXPECT_EQ(tensor.type, TensorType::kBF16);
  EXPECT_THAT(tensor.shape, ::testing::ElementsAre(3, 2));
  std::string bytes(4, '\0');
  ASSERT_OK(weights.Read(tensor, 6, std::as_writable_bytes(std::span(bytes))));
  EXPECT_EQ(bytes, "abcd");
}

TEST_F(SafetensorsTest, RefusesEveryTruncation) {
  for (size_t size = 0; size < sample_.size(); ++size) {
    EXPECT_ERROR(Open(sample_.substr(0, size)), "cut short") << size;
  }
}

TEST_F(SafetensorsTest, NamesEachKindOfDamage) {
  EXPECT_ERROR(Open(File("[")), "is not valid JSON");
  EXPECT_ERROR(Open(File(R"("a": 1)")), "a.dtype should be a string");
  EXPECT_ERROR(Open(File(Entry("a", "F8_E4M3", "4", "0, 4"))), R"(a.dtype is "F8_E4M3")");
  EXPECT_ERROR(Open(File(Entry("a", "F32", "-1", "0, 4"))), "a.shape[0]");
  EXPECT_ERROR(Open(File(Entry("a", "F32", "2000000000, 2000000000", "0, 4"))), "smaller");
  EXPECT_ERROR(Open(File(Entry("a", "F32", "2", "0, 4"))), "should be 8 for its shape");
  EXPECT_ERROR(Open(File(Entry("a", "F32", "1", "-4, 0"))), "should be an offset");
  EXPECT_ERROR(Open(File(Entry("a", "F32", "1", "0"))), "two integers");
  EXPECT_ERROR(Open(File(Entry("a", "F32", "2", "0, 8") + "," + Entry("b", "F32", "1", "4, 8"))),
               "tensor b overlaps");
}

TEST_F(SafetensorsTest, FollowsTheIndexWithinItsFolder) {
  EXPECT_ERROR(Safetensors::Open(folder_.Path()), "has neither");
  WriteFile(folder_.Path(kWeightsIndexFile), R"({"weight_map": {"a": "one", "b": "two"}})");
  WriteFile(folder_.Path("one"), File(Entry("a", "F16", "8", "0, 16")));
  EXPECT_ERROR(Safetensors::Open(folder_.Path()), "/two");
  WriteFile(folder_.Path("two"), File(Entry("a", "F16", "8", "0, 16")));
  EXPECT_ERROR(Safetensors::Open(folder_.Path()), "tensor a is in another shard too");
  WriteFile(folder_.Path("two"), File(Entry("b", "F16", "8", "0, 16")));
  EXPECT_EQ(Must(Safetensors::Open(folder_.Path())).tensors().at("b").shard, 1);
  WriteFile(folder_.Path(kWeightsIndexFile), R"({"weight_map": {"a": "../one"}})");
  EXPECT_ERROR(Safetensors::Open(folder_.Path()), "a file in the same folder");
}

TEST(JsonTest, ErrorsNameThePlaceAndTheValue) {
  const Json json = Must(Json::Parse(R"({"a": {"b": ["4", 18446744073709551615]}})", "f.json"));
  const std::vector<Json> elements = Must(json["a"]["b"].Elements());
  EXPECT_ERROR(elements[0].Real(1), R"(f.json: a.b[0] should be a number, but is "4")");
  EXPECT_ERROR(elements[1].Integer(), "less than 2^63");
  EXPECT_EQ(Must(Must(Json::Parse("8192.0", "f.json")).Integer()), 8192);
  EXPECT_ERROR(Must(Json::Parse("1.5", "f.json")).Integer(), "should be an integer, but is 1.5");
  EXPECT_ERROR(json["x"]["y"].Bool(), "x.y should be true or false, but is missing");
  EXPECT_ERROR(Json::Parse("{\n1", "f.json"), "f.json is not valid JSON: parse error at line 2");
}

TEST(JsonTest, SurvivesDeepNesting) {
  const std::string deep = std::string(200000, '[') + std::string(200000, ']');
  EXPECT_ERROR(Must(Json::Parse(deep, "f.json")).Integer(), "but is a list");
}

}  // namespace weft::checkpoint::checkpoint_test
