// Checks of forked sequences and of quantized caches, for any back end.
#pragma once

#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "base/units.h"
#include "kernels/kv_math.h"
#include "tests/kernels/attention_inputs.h"

namespace weft::testing {

using MakeBackend = std::function<std::unique_ptr<Backend>()>;

// Sequences of one length in a cache that was full of NaN. Each after the first has the tokens of
// the one before it up to its fork, and shares those pages.
class Family {
 public:
  Family(const MakeBackend& make, KvType type, const Tokens& first, const std::vector<int>& forks)
      : backend_(make()), cache_{nullptr, first.heads.kv, first.heads.size, type} {
    const int each = DivideRoundingUp(first.count, kPageTokens);
    const int64_t pages = each * (std::ssize(forks) + 1);
    Must(backend_->ReserveWorkspace({.rows = kRows,
                                     .input_columns = 64,
                                     .heads = first.heads.queries,
                                     .kv_heads = first.heads.kv,
                                     .head_size = first.heads.size,
                                     .pages = pages,
                                     .kv_type = type}));
    cache_.data = Place(std::vector(pages * cache_.page_bytes(), std::byte{0xFF}));
    Random random(1);
    for (size_t i = 0; i <= forks.size(); ++i) {
      const int fork = i == 0 ? 0 : forks[i - 1];
      Tokens& tokens = members_.emplace_back(i == 0 ? first : Tokens(members_.back()));
      std::vector<int32_t>& table = tables_.emplace_back(each);
      std::iota(table.begin(), table.end(), i * each);
      if (i > 0) std::copy_n(tables_[i - 1].begin(), fork / kPageTokens, table.begin());
      for (Guarded* input : {&tokens.queries, &tokens.keys, &tokens.values}) {
        if (i > 0) FillNormal(input->view().Rows(fork, first.count - fork), random, 1);
      }
      int32_t copied = fork % kPageTokens == 0 ? kNoPage : tables_[i - 1][fork / kPageTokens];
      for (int start = fork; start < first.count; start += kRows) {
        const int rows = std::min(kRows, first.count - start);
        Store(tokens, {0, rows, start, table, std::exchange(copied, kNoPage)});
      }
    }
  }

  const std::vector<Tokens>& members() const { return members_; }
  int64_t pages_read() const { return backend_->PagesRead(); }

  // The last `rows` of each member, in one step.
  Guarded Attend(int rows = 1) {
    const Tokens& first = members_[0];
    Guarded output(rows * std::ssize(members_), first.queries.view().columns);
    std::vector<SequenceRows> batch;
    for (int i = 0; i < std::ssize(members_); ++i) {
      batch.push_back({int64_t{i} * rows, rows, first.count - rows, tables_[i]});
      std::copy(members_[i].queries.Row(first.count - rows), members_[i].queries.Row(first.count),
                output.Row(batch[i].first_row));
    }
    const Matrix queries = Place(output.view());
    const Matrix result = Place(output.view());
    backend_->SetBatch(batch);
    backend_->Attention(queries, cache_, first.scores, result);
    const std::span host(output.Row(0), output.Row(result.rows));
    EXPECT_OK(backend_->Download(result.data, std::as_writable_bytes(host)));
    return output;
  }

 private:
  static constexpr int kRows = 256;

  std::byte* Place(std::span<const std::byte> host) {
    std::byte* device = buffers_.emplace_back(Must(backend_->Allocate(std::ssize(host)))).get();
    backend_->Upload(host, device);
    return device;
  }

  Matrix Place(ConstMatrix host) {
    std::byte* device = Place(std::as_bytes(std::span(host.data, host.Row(host.rows))));
    return {reinterpret_cast<float*>(device), host.rows, host.columns};
  }

  void Store(const Tokens& tokens, const SequenceRows& sequence) {
    const auto rows = [&](const Guarded& input) {
      return Place(input.view().Rows(sequence.first_position, sequence.rows));
    };
    const Matrix queries = rows(tokens.queries);
    const Rope none = {.angles = {queries.data, sequence.rows, 0}};
    backend_->SetBatch({&sequence, 1});
    backend_->RopeAndStore(none, queries, rows(tokens.keys), rows(tokens.values), cache_);
  }

  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  KvCache cache_;
  std::vector<Tokens> members_;
  std::vector<std::vector<int32_t>> tables_;
};

inline void ExpectForksToKeepTheirBits(const MakeBackend& make, KvType type, const Tokens& first,
                                       const std::vector<int>& forks) {
  Family family(make, type, first, forks);
  const Guarded together = family.Attend();
  for (int i = 0; i <= std::ssize(forks); ++i) {
    EXPECT_TRUE(SameBits(together.view().Rows(i, 1),
                         Family(make, type, family.members()[i], {}).Attend().view()))
        << "member " << i;
  }
}

// Each element as a quantized cache reads it back, which is within a level of what it was.
inline void RoundAsCached(KvType type, Matrix heads) {
  for (int64_t row = 0; row < heads.rows; ++row) {
    for (int start = 0; start < heads.columns; start += kKvBlockSize) {
      const std::span block(heads.Row(row) + start,
                            std::min<size_t>(kKvBlockSize, heads.columns - start));
      const float largest = std::abs(std::ranges::max(block, {}, [](float x) { return x * x; }));
      const Float16 scale = KvScale(type, block.data(), static_cast<int>(block.size()));
      for (float& x : block) {
        const float read = Float16::FromFloat(KvLevel(type, x, scale) * scale.ToFloat()).ToFloat();
        ASSERT_NEAR(read, x, largest * ((type == KvType::kQ8_0 ? 0.5 / 127 : 1.0 / 8) + 0x1p-10));
        x = read;
      }
    }
  }
}

inline void ExpectQuantizedToBeRoundedHalves(const MakeBackend& make, const Tokens& tokens) {
  for (const KvType type : {KvType::kQ8_0, KvType::kQ4_0}) {
    Tokens rounded = tokens;
    RoundAsCached(type, rounded.keys.view().Reshaped(tokens.heads.size));
    RoundAsCached(type, rounded.values.view().Reshaped(tokens.heads.size));
    Family quantized(make, type, tokens, {});
    Family halves(make, KvType::kF16, rounded, {});
    for (const int rows : {1, 20}) {
      EXPECT_TRUE(SameBits(quantized.Attend(rows).view(), halves.Attend(rows).view()))
          << static_cast<int>(type) << " bits, " << rows << " rows";
    }
  }
}

}  // namespace weft::testing
