#include <filesystem>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "model/gguf/shards.h"
#include "model/gguf/writer.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace weft::gguf::sharded_writer_test {

using testing::Must;

std::vector<TensorInfo> Vectors(int count) {
  std::vector<TensorInfo> tensors;
  for (int i = 0; i < count; ++i) {
    tensors.push_back({"t" + std::to_string(i), TensorType::kF32, {1 + i % 7 * 13}});
  }
  return tensors;
}

TEST(CutIntoShardsTest, KeepsToEveryLimitThatATensorFits) {
  const std::vector<TensorInfo> tensors = Vectors(20);
  for (int64_t limit = 512; limit < 5000; limit += 7) {
    const TensorInfo* next = tensors.data();
    for (const OutputFile& file : Must(CutIntoShards("m.gguf", {}, tensors, limit))) {
      ASSERT_LE(Must(EncodeHeader(file.metadata, file.tensors)).file_bytes, limit);
      ASSERT_EQ(file.tensors.data(), next);
      next += file.tensors.size();
    }
    ASSERT_EQ(next, tensors.data() + tensors.size());
  }
}

TEST(CutIntoShardsTest, RefusesMoreShardsThanItsKeysCanCount) {
  EXPECT_ERROR(CutIntoShards("m.gguf", {}, Vectors(65535), 1), "makes 65536 shards");
}

TEST(ShardedWriterTest, TakesBackItsShardsIfOneCannotBeNamed) {
  const testing::TemporaryFolder folder;
  const std::vector<TensorInfo> tensors = Vectors(3);
  const auto files = Must(CutIntoShards(folder.Path("m.gguf"), {}, tensors, 1));
  testing::WriteFile(files[0].path, "the first shard of an older model");
  {
    const auto writer = Must(Writer::Create(files));
    ASSERT_OK(writer->Append(std::vector<std::byte>(TotalBytes(tensors))));
    std::filesystem::create_directory(files[1].path);
    EXPECT_ERROR(writer->Commit(), files[1].path);
  }
  std::filesystem::remove(files[1].path);
  EXPECT_TRUE(std::filesystem::is_empty(folder.Path()));
}

TEST(ShardedWriterTest, KeepsTheOlderModelIfAShardCannotBeLinked) {
  const testing::TemporaryFolder folder;
  const std::vector<TensorInfo> tensors = Vectors(3);
  auto files = Must(CutIntoShards(folder.Path("m.gguf"), {}, tensors, 1));
  testing::WriteFile(files[0].path, "older");
  const std::string gone = folder.Path("gone");
  std::filesystem::create_directory(gone);
  files.back().path = gone + "/last.gguf";
  {
    const auto writer = Must(Writer::Create(files));
    if (!std::filesystem::is_empty(gone)) GTEST_SKIP() << "this file system has no nameless files";
    ASSERT_OK(writer->Append(std::vector<std::byte>(TotalBytes(tensors))));
    std::filesystem::remove(gone);
    EXPECT_ERROR(writer->Commit(), files.back().path);
  }
  EXPECT_EQ(testing::ReadFile(files[0].path), "older");
  std::filesystem::remove(files[0].path);
  EXPECT_TRUE(std::filesystem::is_empty(folder.Path()));
}

}  // namespace weft::gguf::sharded_writer_test
