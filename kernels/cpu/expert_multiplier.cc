#include "kernels/cpu/expert_multiplier.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/status.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/parallel.h"

namespace weft::cpu {
namespace {

bool Holds(const ExpertWeights& experts, int32_t id) {
  return id >= experts.first && id - experts.first < experts.count();
}

// Of a panel of one matrix of a stack, if there are any.
const float* BiasOf(const float* biases, const Weights& stack, int matrix, int64_t panel) {
  return biases == nullptr ? nullptr : biases + matrix * stack.shape.rows + panel * kPanelRows;
}

}  // namespace

absl::StatusOr<int64_t> ExpertMultiplier::ReserveWorkspace(const WorkspaceShape& shape) {
  limits_ = shape;
  const int64_t columns = shape.input_columns;
  const int64_t choices =
      shape.rows * std::max(shape.used_experts, shape.latent_size > 0 ? shape.heads : 0);
  if (choices == 0) return 0;
  const int64_t wave_rows = std::min(choices, kWaveRows);
  sorted_choices_.resize(choices);
  ends_.resize(shape.experts);
  wave_.reserve(wave_rows);
  WEFT_ASSIGN_OR_RETURN(const int64_t token_bytes,
                        quantized_tokens_.Reserve(shape.rows, shape.rows, columns));
  WEFT_ASSIGN_OR_RETURN(const int64_t wave_bytes,
                        quantized_wave_.Reserve(wave_rows, wave_rows, columns));
  const auto gathered_bytes = static_cast<int64_t>(wave_rows * columns * sizeof(float));
  WEFT_ASSIGN_OR_RETURN(gathered_wave_, MapMemory(gathered_bytes));
  return token_bytes + wave_bytes + gathered_bytes + wave_rows * sizeof(Pass) +
         (choices + shape.experts) * sizeof(int32_t);
}

void ExpertMultiplier::Run(ConstMatrix input, const Routes& routes, const ExpertWeights& experts,
                           Matrix inner, Matrix outputs) {
  WEFT_CHECK(routes.choices() <= std::ssize(sorted_choices_) &&
             experts.count() <= limits_.experts && input.columns <= limits_.input_columns);
  const auto run_wave = [&] {
    MultiplyGated(input, routes.used, experts, inner);
    MultiplyDown(inner, experts.down, experts.down_biases, outputs);
    wave_.clear();
  };
  const auto reads_blocks = [&](const Weights& weights) {
    return PanelMatrix(kernels_, mul_mat_q_, weights).reads_blocks();
  };
  SortChoices(routes, experts);
  if (routes.used > 1 && (reads_blocks(experts.gate) || reads_blocks(experts.up))) {
    QuantizeTokens(input, routes, experts);
  }
  for (int matrix = 0; matrix < experts.count(); ++matrix) {
    const int32_t begin = matrix == 0 ? 0 : ends_[matrix - 1];
    AddPasses(matrix, begin, ends_[matrix] - begin, run_wave);
  }
  run_wave();
}

void ExpertMultiplier::MultiplyHeads(ConstMatrix input, const Weights& stack, Matrix output) {
  const int heads = stack.shape.matrices;
  const ConstMatrix parts = input.Reshaped(stack.shape.columns);
  WEFT_CHECK(parts.rows <= std::ssize(sorted_choices_) && parts.columns <= limits_.input_columns);
  const auto run_wave = [&] {
    const Matrix gathered = Gathered(parts.columns);
    ForEachRow(parts.columns / 4, [&](const Pass& pass, int row) {
      std::copy_n(parts.Row(pass.choices[row]), parts.columns, gathered.Row(pass.first_row + row));
    });
    MultiplyDown(gathered, stack, nullptr, output.Reshaped(stack.shape.rows));
    wave_.clear();
  };
  for (int head = 0; head < heads; ++head) {
    for (int token = 0; token < input.rows; ++token) {
      sorted_choices_[head * input.rows + token] = token * heads + head;
    }
    AddPasses(head, head * input.rows, input.rows, run_wave);
  }
  run_wave();
}

template <typename RunWave>
void ExpertMultiplier::AddPasses(int matrix, int64_t first_choice, int64_t choices,
                                 RunWave run_wave) {
  ForEachPass(choices, [&](int64_t first, int64_t rows) {
    if (WaveRows() + rows > kWaveRows) run_wave();
    wave_.push_back({.matrix = matrix,
                     .index = static_cast<int>(wave_.size()),
                     .first_row = WaveRows(),
                     .rows = static_cast<int>(rows),
                     .choices = &sorted_choices_[first_choice + first]});
  });
}

void ExpertMultiplier::SortChoices(const Routes& routes, const ExpertWeights& experts) {
  const std::span ends(ends_.data(), experts.count());
  const std::span ids(routes.experts, routes.choices());
  std::fill(ends.begin(), ends.end(), 0);
  for (const int32_t id : ids) {
    if (Holds(experts, id)) ++ends[id - experts.first];
  }
  // Each starts at its expert's beginning, and moves on with every choice.
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0);
  for (int32_t choice = 0; choice < std::ssize(ids); ++choice) {
    if (Holds(experts, ids[choice])) sorted_choices_[ends[ids[choice] - experts.first]++] = choice;
  }
}

void ExpertMultiplier::QuantizeTokens(ConstMatrix input, const Routes& routes,
                                      const ExpertWeights& experts) {
  quantized_tokens_.Clear(routes.tokens, routes.tokens, input.columns);
  ParallelRanges(pool_, routes.tokens, input.columns, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) {
      const int32_t* ids = routes.experts + token * routes.used;
      if (std::none_of(ids, ids + routes.used, [&](int32_t id) { return Holds(experts, id); })) {
        continue;
      }
      kernels_.quantize(input.Row(token), input.columns, 0,
                        quantized_tokens_.Pass(token, token, 1, input.columns));
    }
  });
}

// Calls body(pass, row of the pass) for all the wave's rows.
template <typename Body>
void ExpertMultiplier::ForEachRow(int64_t row_cost, Body body) {
  ParallelRanges(pool_, WaveRows(), row_cost, [&](int64_t begin, int64_t end) {
    for (const Pass& pass : wave_) {
      const int64_t rows = std::min<int64_t>(end - pass.first_row, pass.rows);
      for (int64_t row = std::max<int64_t>(begin - pass.first_row, 0); row < rows; ++row) {
        body(pass, static_cast<int>(row));
      }
    }
  });
}

// Calls body(pass, panel) for all the wave's panels. One pass may cost 25 times another, so the
// threads share out units of cost, and a panel goes to the thread that has its first unit.
template <typename Body>
void ExpertMultiplier::ForEachPanel(int64_t panels, int64_t columns, Body body) {
  int64_t units = 0;
  for (const Pass& pass : wave_) units += panels * PassCost(pass.rows);
  ParallelRanges(pool_, units, DivideRoundingUp(columns, 2), [&](int64_t begin, int64_t end) {
    for (auto pass = wave_.begin(); end > 0; ++pass) {
      const int64_t cost = PassCost(pass->rows);
      for (int64_t panel = begin > 0 ? DivideRoundingUp(begin, cost) : 0;
           panel < panels && panel * cost < end; ++panel) {
        body(*pass, panel);
      }
      begin -= panels * cost;
      end -= panels * cost;
    }
  });
}

void ExpertMultiplier::MultiplyGated(ConstMatrix input, int used, const ExpertWeights& experts,
                                     Matrix inner) {
  const PanelMatrix gate(kernels_, mul_mat_q_, experts.gate);
  const PanelMatrix up(kernels_, mul_mat_q_, experts.up);
  const int64_t columns = input.columns;
  const bool reads_blocks = gate.reads_blocks() || up.reads_blocks();
  const bool reads_floats = !gate.reads_blocks() || !up.reads_blocks();
  const Matrix gathered = Gathered(columns);
  quantized_wave_.Clear(std::ssize(wave_), WaveRows(), columns);
  ForEachRow(columns / 4, [&](const Pass& pass, int row) {
    const int64_t token = pass.choices[row] / used;
    if (reads_floats) std::copy_n(input.Row(token), columns, gathered.Row(pass.first_row + row));
    if (!reads_blocks) return;
    if (used == 1) {
      kernels_.quantize(input.Row(token), columns, row, Quantized(pass, columns));
    } else {
      CopyToken(quantized_tokens_.Pass(token, token, 1, columns), columns, row,
                Quantized(pass, columns));
    }
  });
  ForEachPanel(gate.panels(), 2 * columns, [&](const Pass& pass, int64_t panel) {
    const ConstMatrix rows = gathered.Rows(pass.first_row, pass.rows);
    PanelSums gate_sums;
    PanelSums up_sums;
    gate.Multiply(pass.matrix, panel, rows, Quantized(pass, columns), gate_sums);
    up.Multiply(pass.matrix, panel, rows, Quantized(pass, columns), up_sums);
    const PanelGate rule = {experts.activation,
                            BiasOf(experts.gate_biases, experts.gate, pass.matrix, panel),
                            BiasOf(experts.up_biases, experts.up, pass.matrix, panel)};
    kernels_.store_gated(gate_sums, up_sums, rule,
                         OutputOf(inner.Rows(pass.first_row, pass.rows), panel));
  });
}

void ExpertMultiplier::MultiplyDown(ConstMatrix inner, const Weights& weights, const float* biases,
                                    Matrix outputs) {
  const PanelMatrix down(kernels_, mul_mat_q_, weights);
  const int64_t columns = inner.columns;
  if (down.reads_blocks()) {
    quantized_wave_.Clear(std::ssize(wave_), WaveRows(), columns);
    ForEachRow(columns, [&](const Pass& pass, int row) {
      kernels_.quantize(inner.Row(pass.first_row + row), columns, row, Quantized(pass, columns));
    });
  }
  ForEachPanel(down.panels(), columns, [&](const Pass& pass, int64_t panel) {
    PanelSums sums;
    down.Multiply(pass.matrix, panel, inner.Rows(pass.first_row, pass.rows),
                  Quantized(pass, columns), sums);
    PanelOutput output = OutputOf(outputs.Rows(0, pass.rows), panel);
    output.rows = pass.choices;
    kernels_.store(sums, BiasOf(biases, weights, pass.matrix, panel), 1, false, output);
  });
}

}  // namespace weft::cpu
