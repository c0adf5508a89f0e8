#include "tools/weft/models/importance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace weft {
namespace {

// The matrices that read the stream, by the start of their names, and the norm on the way. The
// first that a layer has applies: without an ffn_norm, post_attention_norm comes before the FFN.
constexpr std::pair<std::string_view, std::string_view> kNormsBefore[] = {
    {"attn_q.", "attn_norm"},
    {"attn_k.", "attn_norm"},
    {"attn_v.", "attn_norm"},
    {"ffn_gate", "ffn_norm"},
    {"ffn_up", "ffn_norm"},
    {"ffn_gate", "post_attention_norm"},
    {"ffn_up", "post_attention_norm"},
};

// Of the mean. It keeps a column of zeros from taking all of its group's precision.
constexpr double kLeastShare = 0.02;

// The mean square of each column, over that of the whole. It is 0 throughout if all are zeros.
absl::StatusOr<std::vector<double>> ColumnShares(const ModelInput& input,
                                                 const gguf::TensorInfo& tensor) {
  const int64_t columns = tensor.columns();
  std::vector<double> shares(columns);
  TensorPiece piece;
  int64_t column = 0;
  for (int64_t first = 0; first < tensor.rows() * columns; first += TensorPiece::kMostElements) {
    WEFT_RETURN_IF_ERROR(input.ReadPiece(tensor, first, piece));
    for (const double value : piece.values) {
      shares[column] += value * value;
      if (++column == columns) column = 0;
    }
  }
  const double mean =
      std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(columns);
  for (double& share : shares) share = mean > 0 ? share / mean : 0;
  return shares;
}

}  // namespace

absl::StatusOr<std::vector<float>> ColumnImportance(const ModelInput& input,
                                                    const gguf::TensorInfo& matrix) {
  // "blk.7.ffn_up.weight" is the layer "blk.7." and the role "ffn_up.weight".
  const std::string_view name = matrix.name;
  const std::string_view layer = name.substr(0, name.find('.', sizeof("blk")) + 1);
  const std::string_view role = name.substr(layer.size());
  const auto find = [&](std::string_view wanted) -> const gguf::TensorInfo* {
    const auto found = std::ranges::find(input.tensors, fmt::format("{}{}.weight", layer, wanted),
                                         &gguf::TensorInfo::name);
    return found != input.tensors.end() && found->columns() == matrix.columns() ? &*found : nullptr;
  };
  const gguf::TensorInfo* values = find("attn_v");
  const gguf::TensorInfo* norm = nullptr;
  for (const auto& [reader, before] : kNormsBefore) {
    if (norm == nullptr && role.starts_with(reader)) norm = find(before);
  }
  if (values == nullptr || norm == nullptr) return std::vector<float>();

  WEFT_ASSIGN_OR_RETURN(const std::vector<double> value_shares, ColumnShares(input, *values));
  WEFT_ASSIGN_OR_RETURN(const std::vector<double> gain_shares, ColumnShares(input, *norm));
  // The powers are empirical: docs/quantizing.md has the evidence.
  std::vector<float> importance(matrix.columns());
  for (size_t column = 0; column < importance.size(); ++column) {
    const double gain = std::sqrt(gain_shares[column]) + kLeastShare;
    const double share = value_shares[column] + kLeastShare;
    importance[column] = static_cast<float>(gain / (share * share));
  }
  return importance;
}

}  // namespace weft
