// Sequences that go through an attention layer step by step, as in a stage.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "tests/kernels/contract/rig.h"

namespace weft::testing::contract {

// A layer, and a sequence's inputs to it. RoPE turns pairs by right angles, which rounds nothing.
struct AttentionCase : Tokens {
  AttentionCase(const Heads& heads, int latent_size, int count, Random& random)
      : Tokens(heads, count, random),
        latent_size(latent_size),
        angles(count, latent_size > 0 ? heads.size - latent_size : heads.size) {
    const int64_t pairs = angles.view().columns / 2;
    for (int64_t i = 0; i < count * pairs; ++i) {
      constexpr float kCosines[] = {1, 0, -1, 0, 1};
      const auto turn = random() % 4;
      angles.Row(i / pairs)[i % pairs] = kCosines[turn];
      angles.Row(i / pairs)[pairs + i % pairs] = kCosines[turn + 1];
    }
  }

  int latent_size;
  Guarded angles;
  KvType type = KvType::kF16;
  bool trails = false;
  std::vector<float> sinks;
};

// The cache starts as NaNs. Its page 0 stays so, and stands in the trail for pages that the window
// has left, and in the other table for all. Every sequence has the case's tokens.
class Attender {
 public:
  // Of one sequence.
  struct Next {
    int rows;
    int sequence = 0;
  };

  Attender(const MakeBackend& make, const AttentionCase& layer, int most_rows, int sequences = 1)
      : layer_(layer),
        each_(DivideRoundingUp(layer.count, kPageTokens)),
        rig_(make, {.rows = most_rows,
                    .input_columns = 32,
                    .heads = layer.heads.queries,
                    .kv_heads = layer.heads.kv,
                    .head_size = layer.heads.size,
                    .pages = int64_t{sequences} * each_,
                    .kv_type = layer.type,
                    .latent_size = layer.latent_size,
                    .trails = true}),
        cache_{nullptr,    layer.heads.kv,    layer.heads.size,
               layer.type, layer.latent_size, layer.trails},
        scores_(layer.scores),
        output_(rig_.Spoilt(most_rows, int64_t{layer.heads.queries} * cache_.value_size())),
        sequences_(sequences, {.pages = std::vector<int32_t>(each_)}) {
    cache_.data = rig_.Spoilt((sequences * each_ + 2) * cache_.page_bytes());
    if (!layer.sinks.empty()) scores_.sinks = rig_.Place(layer.sinks);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i] = rig_.Spoilt(most_rows, Input(i).columns);
    }
  }

  // It stores, and does not attend.
  Attender& SkipTo(int position, int sequence = 0) {
    while (const int left = position - sequences_[sequence].length) {
      Run({{std::min(left, static_cast<int>(output_.rows)), sequence}}, /*attends=*/false);
    }
    return *this;
  }

  Guarded Step(const std::vector<Next>& step) {
    return rig_.Read(output_.Rows(0, Run(step, /*attends=*/true)));
  }

  // The child shares the parent's pages, and its next step copies the last. It may be the parent.
  void Fork(int parent, int child) {
    Sequence& sequence = sequences_[child] = sequences_[parent];
    if (sequence.length % kPageTokens == 0) return;
    sequence.copied = std::exchange(sequence.pages[sequence.length / kPageTokens], ++last_page_);
  }

 private:
  struct Sequence {
    int length = 0;
    std::vector<int32_t> pages;
    int32_t copied = kNoPage;
  };

  ConstMatrix Input(size_t i) const {
    return std::array{&layer_.queries, &layer_.keys, &layer_.values, &layer_.angles}[i]->view();
  }

  SequenceRows Extend(Sequence& sequence, int64_t first_row, int rows) {
    const int first = std::exchange(sequence.length, sequence.length + rows);
    for (int page = DivideRoundingUp(first, kPageTokens); page * kPageTokens < first + rows;
         ++page) {
      sequence.pages[page] = ++last_page_;
    }
    if (layer_.trails) {
      std::fill_n(sequence.pages.begin(), std::max(first + 1 - scores_.window, 0) / kPageTokens, 0);
    }
    for (size_t i = 0; i < inputs_.size(); ++i) {
      rig_.Write(Input(i).Rows(first, rows), inputs_[i].Row(first_row));
    }
    return {first_row, rows, first, sequence.pages, std::exchange(sequence.copied, kNoPage)};
  }

  int64_t Run(const std::vector<Next>& step, bool attends) {
    const std::vector<int32_t> spoilt(each_);
    std::vector<SequenceRows> own;
    std::vector<SequenceRows> other;
    int64_t rows = 0;
    for (const Next& next : step) {
      own.push_back(Extend(sequences_[next.sequence], rows, next.rows));
      other.push_back({rows, next.rows, own.back().first_position, spoilt});
      rows += next.rows;
    }
    rig_->SetBatch(layer_.trails ? other : own);
    rig_->SetTrail(layer_.trails ? own : other);
    const auto input = [&](size_t i) { return inputs_[i].Rows(0, rows); };
    const auto store = [&] {
      rig_->RopeAndStore({RopePairing::kAdjacent, input(3)}, input(0), input(1),
                         layer_.latent_size > 0 ? Matrix() : input(2), cache_);
    };
    if (attends) {
      rig_->Replay([&] {
        store();
        rig_->Attention(input(0), cache_, scores_, output_.Rows(0, rows));
      });
    } else {
      store();
    }
    return rows;
  }

  const AttentionCase& layer_;
  const int each_;  // Pages for a sequence.
  Rig rig_;
  KvCache cache_;
  AttentionScores scores_;
  Matrix output_;
  std::array<Matrix, 4> inputs_;
  std::vector<Sequence> sequences_;
  int32_t last_page_ = 0;
};

}  // namespace weft::testing::contract
