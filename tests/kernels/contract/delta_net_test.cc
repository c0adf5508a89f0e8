#include <array>

#include "tests/kernels/contract/rig.h"

namespace weft::testing::contract::delta_net {
namespace {

// A layer, and a sequence's inputs to it.
struct NetCase {
  NetCase(const DeltaNetShape& shape, int count, Random& random)
      : shape(shape),
        count(count),
        convolution(shape.taps, shape.channels(), random),
        biases(1, shape.value_heads, random) {
    const int keys = shape.key_heads * shape.head_size;
    for (const int columns :
         {keys, keys, keys * shape.group(), shape.value_heads, shape.value_heads}) {
      inputs.emplace_back(count, columns, random);
    }
    for (int head = 0; head < shape.value_heads; ++head) {
      rates.push_back(-0.01F * static_cast<float>(1 << head % 6 * 2));
    }
  }

  DeltaNetShape shape;
  int count;
  Guarded convolution;
  Guarded biases;
  std::vector<float> rates;
  std::vector<Guarded> inputs;  // In the order of DeltaNetInputs.
};

// Some of the case's tokens, in a step.
struct Chunk {
  int first;
  int rows;
  int32_t state = 0;
  int32_t copied = kNoPage;
  int tentative = 0;
  int accepted = 0;
  int wrong = 0;  // So many last rows are NaN instead.
};

// A stage with no attention, whose states start as NaNs.
class Net {
 public:
  static constexpr int kStates = 3;

  Net(const MakeBackend& make, const NetCase& layer)
      : case_(layer),
        rig_(make, {.rows = kRows, .input_columns = 32, .delta_net = layer.shape}),
        layer_{layer.shape,
               rig_.Place(layer.convolution.view()).data,
               rig_.Place(layer.biases.view()).data,
               rig_.Place(layer.rates),
               1e-6F,
               rig_.Spoilt(kStates * layer.shape.state_bytes())},
        output_(rig_.Spoilt(kRows, layer.inputs[2].view().columns)) {
    for (const Guarded& input : layer.inputs) {
      inputs_.push_back(rig_.Spoilt(kRows, input.view().columns));
    }
  }

  Guarded Step(const std::vector<Chunk>& chunks) {
    std::vector<SequenceRows> trail;
    int64_t rows = 0;
    for (const Chunk& chunk : chunks) {
      for (size_t i = 0; i < inputs_.size(); ++i) {
        Guarded own(chunk.rows, inputs_[i].columns);
        std::copy(case_.inputs[i].Row(chunk.first),
                  case_.inputs[i].Row(chunk.first + chunk.rows - chunk.wrong), own.Row(0));
        rig_.Write(own.view(), inputs_[i].Row(rows));
      }
      trail.push_back({std::exchange(rows, rows + chunk.rows),
                       chunk.rows,
                       chunk.first,
                       {&chunk.state, 1},
                       chunk.copied,
                       chunk.tentative,
                       chunk.accepted});
    }
    std::vector<SequenceRows> batch = trail;
    for (SequenceRows& sequence : batch) sequence.copied_page = kNoPage;
    rig_->SetBatch(batch);
    rig_->SetTrail(trail);
    const auto input = [&](size_t i) { return inputs_[i].Rows(0, rows); };
    rig_->Replay([&] {
      rig_->RunDeltaNet(layer_, {input(0), input(1), input(2), input(3), input(4)},
                        output_.Rows(0, rows));
    });
    return rig_.Read(output_.Rows(0, rows));
  }

 private:
  static constexpr int kRows = 80;

  const NetCase& case_;
  Rig rig_;
  const DeltaNet layer_;
  const Matrix output_;
  std::vector<Matrix> inputs_;
};

Guarded Whole(const MakeBackend& make, const NetCase& layer) {
  return Net(make, layer).Step({{0, layer.count}});
}

void ExpectRowsOf(const Guarded& whole, Net& net, const std::vector<Chunk>& chunks) {
  const Guarded output = net.Step(chunks);
  int row = 0;
  for (const Chunk& chunk : chunks) {
    EXPECT_TRUE(SameBits(output.view().Rows(row, chunk.rows - chunk.wrong),
                         whole.view().Rows(chunk.first, chunk.rows)))
        << "state " << chunk.state << " from " << chunk.first;
    row += chunk.rows;
  }
}

// The rule never enlarges an error, and each token adds that of a dot product and its gates.
TEST(ContractDeltaNet, MatchesTheReference) {
  Random random(1);
  for (const DeltaNetShape shape :
       {DeltaNetShape{2, 4, 32, 4}, {2, 6, 32, 4, true}, {2, 2, 128, 4}, {16, 48, 128, 4, true}}) {
    const NetCase layer(shape, shape.key_heads == 2 ? 37 : 3, random);
    const Guarded expected = Whole(MakeReferenceBackend, layer);
    const double largest = Tokens::LargestNorm(expected.view().Reshaped(1));
    EXPECT_TRUE(Within(layer.count * (shape.head_size + 64) * kRoundoff * largest,
                       Whole(FirstVariant(), layer).view(), expected.view()));
  }
}

// With the convolution's last tap alone, full strength and no decay, the memory answers a key with
// the value that it last came with, whatever came with keys at right angles to it.
TEST(ContractDeltaNet, RecallsTheLatestValueOfAKey) {
  Random random(2);
  NetCase layer({1, 1, 32, 4}, 4, random);
  layer.convolution.Fill(0);
  std::fill(layer.convolution.Row(3), layer.convolution.Row(4), 1.F);
  layer.rates = {-1e-20F};
  layer.inputs[0].Fill(0);
  layer.inputs[1].Fill(0);
  layer.inputs[3].Fill(50);
  Guarded expected(4, 32);
  for (int token = 0; token < 4; ++token) {
    layer.inputs[0].Row(token)[5] = 30;
    layer.inputs[1].Row(token)[token % 2 == 0 ? 5 : 20] = 40;
    for (int i = 0; i < 32; ++i) {
      const float x = layer.inputs[2].Row(token / 2 * 2)[i];
      expected.Row(token)[i] = x / (1 + std::exp(-x)) / std::sqrt(32.F);
    }
  }
  for (const MakeBackend& make : BothKinds()) {
    EXPECT_TRUE(Within(32 * kRoundoff, Whole(make, layer).view(), expected.view()));
  }
}

// Three sequences go through the tokens in random chunks and drafts, with restarts and forks.
void ExpectAnyScheduleToKeepTheBits(const MakeBackend& make, const NetCase& layer,
                                    const Guarded& whole, int steps, Random& random) {
  const auto up_to = [&](int most) { return static_cast<int>(random() % (most + 1)); };
  Net net(make, layer);
  // Where each goes on, and how much of its draft stands.
  std::array<std::pair<int, int>, Net::kStates> next = {};
  for (int step = 0; step < steps; ++step) {
    const bool decodes = step % 3 > 0;
    const int child = step % 2 == 0 ? kNoPage : up_to(Net::kStates - 1);
    const int parent = (child + 1) % Net::kStates;
    if (child != kNoPage) next[child] = next[parent];
    std::vector<Chunk> chunks;
    for (int state = 0; state < Net::kStates; ++state) {
      if (next[state].first == layer.count) next[state] = {};
      const auto [first, accepted] = next[state];
      const int rows = decodes ? 1 : 1 + up_to(std::min(layer.count - first - 1, 22));
      const int tentative = up_to(std::min(rows, kMostTentativeRows));
      const int wrong = up_to(tentative) * up_to(1);
      chunks.push_back(
          {first, rows, state, state == child ? parent : kNoPage, tentative, accepted, wrong});
      next[state] = {first + rows - wrong, tentative - wrong};
    }
    ExpectRowsOf(whole, net, chunks);
  }
}

TEST(ContractDeltaNet, KeepsItsBitsInAnyChunksDraftsAndForks) {
  Random random(3);
  const NetCase layer({1, 2, 32, 4}, 60, random);
  const Guarded whole = Whole(FirstVariant(), layer);
  for (const MakeBackend& make : UnderTest().variants) {
    ExpectAnyScheduleToKeepTheBits(make, layer, whole, 24, random);
  }
  ExpectAnyScheduleToKeepTheBits(MakeReferenceBackend, layer, Whole(MakeReferenceBackend, layer),
                                 60, random);
}

TEST(ContractDeltaNet, AcceptsAllOfTheLongestDraftAtTheRealHeadSize) {
  Random random(4);
  const NetCase layer({1, 1, 128, 4}, 21, random);
  const Guarded whole = Whole(FirstVariant(), layer);
  for (const MakeBackend& make : UnderTest().variants) {
    Net net(make, layer);
    ExpectRowsOf(whole, net, {{.first = 0, .rows = 18, .tentative = kMostTentativeRows}});
    ExpectRowsOf(whole, net,
                 {{.first = 18, .rows = 3, .accepted = kMostTentativeRows},
                  {.first = 3, .rows = 1, .state = 1, .copied = 0, .accepted = 1}});
  }
}

// Each input's first column belongs to the first head, and the other head shares nothing with it.
TEST(ContractDeltaNet, SpoilsOnlyWhatFollowsAnInputThatIsNotFinite) {
  Random random(5);
  const NetCase clean({2, 2, 32, 4}, 4, random);
  for (const MakeBackend& make : BothKinds()) {
    const Guarded expected = Whole(make, clean);
    for (size_t input = 0; input < clean.inputs.size(); ++input) {
      for (const float bad : kNotFinite) {
        NetCase layer = clean;
        layer.inputs[input].Row(2)[0] = bad;
        const Guarded output = Whole(make, layer);
        EXPECT_TRUE(SameBits(output.view().Rows(0, 2), expected.view()));
        for (const int row : {2, 3}) {
          EXPECT_FALSE(std::isfinite(output.Row(row)[0])) << "input " << input << " is " << bad;
          EXPECT_TRUE(SameBits({output.Row(row) + 32, 1, 32}, {expected.Row(row) + 32, 1, 32}));
        }
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing::contract::delta_net
