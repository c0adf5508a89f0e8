// The four products of a Llama 2 7B layer as a model runs them, with their norms, gate and
// residual. cuBLAS has only the products to do, on weights and activations that are f16 already.
#include <array>

#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/matmul/cublas.h"
#include "tests/kernels/cuda/benchmark/multipliers.h"

namespace weft::cuda::benchmark {
namespace {

// Four layers are many times the size of an L2 cache.
constexpr int kLayers = 4;
constexpr int kLayerRepeats = 16;

struct LayerShape {
  int width;
  int inner;
  int most_tokens;
};

class QuantizedLayers {
 public:
  QuantizedLayers(Bench& bench, const LayerShape& shape, TensorType type)
      : bench_(bench),
        multipliers_(bench, {.rows = shape.most_tokens, .input_columns = shape.inner}),
        norm_(bench.RandomRows(1, shape.width)),
        inner_(bench.RandomRows(shape.most_tokens, shape.inner)) {
    for (Activations* rows : {&input_, &scratch_, &queries_, &keys_, &values_, &residual_}) {
      *rows = bench.RandomRows(shape.most_tokens, shape.width);
    }
    for (Layer& layer : layers_) {
      for (Weights* square : {&layer.query, &layer.key, &layer.value, &layer.output}) {
        *square = multipliers_.RandomWeights({type, shape.width, shape.width});
      }
      layer.gate = multipliers_.RandomWeights({type, shape.inner, shape.width});
      layer.up = multipliers_.RandomWeights({type, shape.inner, shape.width});
      layer.down = multipliers_.RandomWeights({type, shape.width, shape.inner});
    }
  }

  double Microseconds(size_t path, int tokens) {
    Multiplier& multiplier = multipliers_[path];
    const ProductInput normed = {input_.Rows(tokens), norm_.Rows(1).data, 1e-5F,
                                 scratch_.Rows(tokens)};
    const auto add_to_residual = [&](ConstMatrix rows, const Weights& weights) {
      multiplier.Multiply({rows}, {{Product{&weights, residual_.Rows(tokens), nullptr, true}}});
    };
    return bench_.Microseconds(kLayerRepeats, [&](int i) {
      const Layer& layer = layers_[i % kLayers];
      multiplier.Multiply(normed, {{Product{&layer.query, queries_.Rows(tokens)},
                                    Product{&layer.key, keys_.Rows(tokens)},
                                    Product{&layer.value, values_.Rows(tokens)}}});
      add_to_residual(values_.Rows(tokens), layer.output);
      multiplier.MultiplyGated(normed, layer.gate, layer.up, Activation::kSilu,
                               inner_.Rows(tokens));
      add_to_residual(inner_.Rows(tokens), layer.down);
    });
  }

 private:
  struct Layer {
    Weights query, key, value, output, gate, up, down;
  };

  Bench& bench_;
  Multipliers multipliers_;
  std::array<Layer, kLayers> layers_;
  Activations norm_, inner_, input_, scratch_, queries_, keys_, values_, residual_;
};

// What to print beside each count of tokens.
std::vector<std::string> TimeCublas(Bench& bench, const LayerShape& shape,
                                    const std::vector<int>& token_counts) {
  std::vector<std::string> none(token_counts.size(), "no cuBLAS");
  if (bench.emulated()) return none;
  constexpr size_t kWorkspaceBytes = 32 * kMiB;  // What it asks for on Hopper.
  const Buffer workspace = Require(bench.stream().Allocate(kWorkspaceBytes));
  const auto cublas = matmul::Cublas::Open(matmul::Cublas::LibraryName(), bench.stream(),
                                           {workspace.get(), kWorkspaceBytes});
  if (!cublas.ok()) {
    fmt::print(stderr, "{}\n", Message(cublas.status()));
    return none;
  }
  const std::pair<int, int> matrices[] = {{3 * shape.width, shape.width},
                                          {shape.width, shape.width},
                                          {2 * shape.inner, shape.width},
                                          {shape.width, shape.inner}};
  const int64_t layer_values = int64_t{shape.width} * (4 * shape.width + 3 * shape.inner);
  const Buffer weights = bench.RandomHalves(kLayers * layer_values, 0.02F);
  const Buffer input = bench.RandomHalves(int64_t{shape.most_tokens} * shape.inner, 1);
  const Activations sums = bench.RandomRows(shape.most_tokens, 3 * shape.inner);
  std::vector<std::string> times;
  for (const int tokens : token_counts) {
    const double time = bench.Microseconds(kLayerRepeats, [&](int i) {
      const std::byte* matrix = weights.get() + i % kLayers * layer_values * 2;
      for (const auto& [rows, depth] : matrices) {
        (*cublas)->Multiply(matrix, rows, input.get(), tokens, depth, sums.Rows(tokens).data);
        matrix += int64_t{rows} * depth * 2;
      }
    });
    times.push_back(fmt::format("cuBLAS {:.1f}", time));
  }
  return times;
}

std::string_view LayerTarget(TensorType type, int tokens) {
  if (type != TensorType::kQ4_0) return "";
  return tokens == 32 ? "75" : tokens == 64 ? "100" : tokens == 128 ? "150" : "";
}

}  // namespace

void MeasureProducts(Bench& bench) {
  const std::vector<int> token_counts =
      bench.small() ? std::vector{1, 32} : std::vector{1, 8, 16, 32, 64, 128, 512, 2048};
  const LayerShape shape = bench.small() ? LayerShape{256, 256, token_counts.back()}
                                         : LayerShape{4096, 11008, token_counts.back()};
  const std::vector<std::string> cublas = TimeCublas(bench, shape, token_counts);
  for (const TensorType type : {TensorType::kQ4_0, TensorType::kQ4_K}) {
    QuantizedLayers layers(bench, shape, type);
    for (size_t i = 0; i < token_counts.size(); ++i) {
      const auto time = [&](size_t path) { return layers.Microseconds(path, token_counts[i]); };
      bench.Report(fmt::format("7B layer's products, {}, {} tokens, us", Describe(type).name,
                               token_counts[i]),
                   bench.OnEachPath(time) + ", " + cublas[i], LayerTarget(type, token_counts[i]));
    }
  }
}

}  // namespace weft::cuda::benchmark
