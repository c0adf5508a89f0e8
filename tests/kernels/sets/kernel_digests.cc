// Prints "SET KERNEL DIGEST" for each kernel of each instruction set, over seeded inputs. It needs
// no library, so it can be cross-compiled.

#include <cinttypes>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/quantized_tile.h"
#include "kernels/reference/random_operands.h"

namespace weft::cpu {

namespace simulated_avx512 {
const KernelTable& Kernels();
}

namespace {

class Digests {
 public:
  explicit Digests(const InstructionSet& set) : name_(set.name), kernels_(*set.kernels) {}

  void PrintAll() {
    for (const TensorTypeInfo& info : TensorTypes()) {
      if (!info.supported) continue;
      for (const int tokens : {1, 2, 7, 29}) Multiply(info.type, tokens, /*mul_mat_q=*/true);
      Multiply(info.type, 13, /*mul_mat_q=*/false);
      Print(std::string(info.name));
    }
    for (const int columns : {2, 12, 24, 70, 256}) Rows(columns);
    Print("rows");
    for (const KvType type : {KvType::kF16, KvType::kQ8_0, KvType::kQ4_0}) {
      for (const int size : {8, 64, 88}) {
        Attend(type, size, 9, {.scale = 0.2F});
        Attend(type, size, 1, {.scale = 0.2F, .soft_cap = 3, .window = 100});
      }
      Attend(type, 88, 2, {.scale = 0.2F, .sinks = row_weights_.data()}, /*latent_size=*/72);
      Print("attention/" + std::to_string(static_cast<int>(type)));
    }
    for (const int size : {16, 48, 128}) DeltaRule(size);
    Print("delta");
    Logits();
    Print("logits");
  }

 private:
  // Not from a distribution, whose bits depend on the maths library. One in 128 is an outlier.
  std::vector<float> Values(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) {
      value = static_cast<float>(static_cast<int32_t>(random_())) * 0x1p-31F;
      if (random_() % 128 == 0) value *= 30;
    }
    return values;
  }

  template <typename Element>
  void Add(const std::vector<Element>& values) {
    for (const std::byte byte : std::as_bytes(std::span(values))) {
      digest_ = (digest_ ^ static_cast<uint64_t>(byte)) * 0x100000001B3;
    }
  }

  void Print(const std::string& kernel) {
    std::printf("%s %s %016" PRIx64 "\n", name_.c_str(), kernel.c_str(), digest_);
    digest_ = 0;
  }

  void Multiply(TensorType type, int tokens, bool mul_mat_q) {
    constexpr int kColumns = 512;
    constexpr int kBlocks = kColumns / ActivationBlock::kSize;
    const PanelKernel kernel = kernels_.panel_kernel(type, mul_mat_q);
    const std::vector<std::byte> rows = RandomBlocks(type, kPanelRows * kColumns, random_);
    std::vector<std::byte> panel = rows;
    if (kernel.pack != nullptr) kernel.pack(rows.data(), RowBytes(type, kColumns), panel.data());

    const std::vector<float> inputs = Values(tokens * kColumns);
    std::vector<ActivationBlock> blocks(kBlocks * tokens);
    std::vector<ActivationBlock> remainders(kBlocks * tokens);
    std::vector<TokenSet> sets(kBlocks);
    const QuantizedPass pass = {tokens, blocks.data(), remainders.data(), sets.data()};
    for (int i = 0; i < tokens; ++i) kernels_.quantize(&inputs[i * kColumns], kColumns, i, pass);
    PanelSums sums;
    kernel.multiply({type, panel.data(), kColumns, tokens, inputs.data(), pass}, sums);

    for (const int columns : {kPanelRows, 11}) {
      std::vector<float> output = Values(tokens * columns);
      const PanelOutput view = {output.data(), columns, tokens, columns};
      kernels_.store(sums, Values(columns).data(), 0.3F, /*accumulate=*/true, view);
      Add(output);
      kernels_.store_gated(sums, sums, {}, view);
      Add(output);
      for (const Activation activation : {Activation::kGelu, Activation::kClampedSilu}) {
        kernels_.store_gated(sums, sums, {activation, &row_weights_[0], &row_weights_[50]}, view);
        Add(output);
      }
    }
  }

  void Rows(int columns) {
    std::vector<float> row(columns);
    kernels_.rms_norm(Values(columns).data(), row_weights_.data(), 1e-5F, columns, row.data());
    for (const RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalves}) {
      kernels_.rotate(pairing, Values(columns).data(), columns / 2, row.data());
    }
    std::vector<float> weights = Values(3);
    const std::vector<float> outputs = Values(4 * columns);
    const ConstMatrix all = {outputs.data(), 4, columns};
    kernels_.mix({.routes = {nullptr, weights.data(), 1, 3},
                  .outputs = all.Rows(0, 3),
                  .shared = all.Rows(3, 1),
                  .scale = 0.7F},
                 0, 0.4F, row.data());
    Add(row);
    for (const Elementwise operation : {Elementwise::kAdd, Elementwise::kSigmoidGate,
                                        Elementwise::kSiluGate, Elementwise::kTanh}) {
      kernels_.apply(operation, Values(columns).data(), 0.6F, columns, row.data());
      Add(row);
    }
  }

  // The last tokens of two splits.
  void Attend(KvType type, int size, int tokens, const AttentionScores& scores,
              int latent_size = 0) {
    constexpr int kLength = kSplitKeys + 5;
    constexpr int kGroup = 3;
    constexpr int32_t kPages[] = {3, 0, 4, 1, 2};
    const int tile_bytes = kPageTokens * KvBytes(type, size);
    std::vector<std::byte> cache(std::size(kPages) * 2 * tile_bytes);
    const CachedHead head = {cache.data(), 2 * tile_bytes, tile_bytes, size, type, latent_size};
    for (int position = 0; position < kLength; ++position) {
      const std::vector<float> both = Values(2 * size);
      const int32_t page = kPages[position / kPageTokens];
      const int slot = position % kPageTokens;
      if (type == KvType::kF16) {
        kernels_.cache(both.data(), latent_size > 0 ? nullptr : &both[size], page, slot, head);
      } else {
        QuantizeIntoTile(type, TileOf::kKeys, both.data(), size, slot, head.Keys(page));
        QuantizeIntoTile(type, TileOf::kValues, &both[size], size, slot, head.Values(page));
      }
    }

    const std::vector<float> queries = Values(tokens * kGroup * size);
    std::vector<float> output(queries.size());
    const SequenceRows sequence = {0, tokens, kLength - tokens, kPages};
    const QueryTile tile = {.head = head,
                            .sequences = &sequence,
                            .queries = queries.data(),
                            .output = output.data(),
                            .token_stride = kGroup * size,
                            .first_position = sequence.first_position,
                            .group = kGroup,
                            .rows = tokens * kGroup,
                            .scores = scores};
    const auto scratch = std::make_unique<AttentionScratch>();
    std::vector<PartialAttention> partials(2);
    kernels_.attend(tile, 0, *scratch, partials[0]);
    kernels_.attend(tile, 1, *scratch, partials[1]);
    kernels_.merge(tile, 1, partials[1], partials[0]);
    kernels_.normalize(tile, partials[0]);
    Add(output);
  }

  void DeltaRule(int size) {
    constexpr int kTaps = 4;
    std::vector<float> memory(size * size);
    std::vector<float> channels(3 * size);
    std::vector<float> output(size);
    for (int step = 0; step < 5; ++step) {
      for (int part = 0; part < 3; ++part) {
        const float length = part < 2 ? 1 : 0;
        const std::vector<float> both = Values(2 * kTaps * size);
        kernels_.convolve(
            {both.data(), size, &both[kTaps * size], size, kTaps, size, length, 1e-6F},
            &channels[part * size]);
      }
      const DeltaToken token = {&channels[0], &channels[size], &channels[2 * size], 0.9F,
                                0.6F,         output.data()};
      const DeltaToken tokens[] = {token, token};
      kernels_.delta_rule(tokens, 2, size, /*commits=*/step != 3, memory.data());
      Add(output);
    }
    Add(memory);
  }

  void Logits() {
    const std::vector<float> logits = Values(1001);
    std::vector<TokenWeight> weights(logits.size());
    const float largest = kernels_.logits.largest(logits.data(), std::ssize(logits));
    const TokenWeight total =
        kernels_.logits.weigh(logits.data(), std::ssize(logits), largest, 0.9F, weights.data());
    weights.push_back(total);
    Add(weights);
  }

  const std::string name_;
  const KernelTable& kernels_;
  Random random_{1};
  const std::vector<float> row_weights_ = Values(256);
  uint64_t digest_ = 0;
};

}  // namespace
}  // namespace weft::cpu

int main() {
  std::vector<weft::InstructionSet> sets = weft::UsableInstructionSets();
#ifdef WEFT_SIMULATES_AVX512  // With AVX2.
  if (sets.size() > 1)
    sets.push_back({"simulated-avx512", &weft::cpu::simulated_avx512::Kernels()});
#endif
  for (const weft::InstructionSet& set : sets) weft::cpu::Digests(set).PrintAll();
}
