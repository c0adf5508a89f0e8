// Which columns of a matrix to round with most care, estimated from the weights alone.
//
// A weight's error is multiplied by its column's input, and a few channels of a trained model's
// residual stream are tens of times larger than the rest. Training keeps them out of attention's
// values by making their columns of attn_v small. So that matrix shows where they are, for every
// matrix of its layer that reads the stream.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/weft/models/model_input.h"

namespace weft {

// A positive factor for the squared errors in each column of `matrix`. Empty if nothing is known:
// where it does not read the stream through a norm, or its layer has no attn_v.
absl::StatusOr<std::vector<float>> ColumnImportance(const ModelInput& input,
                                                    const gguf::TensorInfo& matrix);

}  // namespace weft
