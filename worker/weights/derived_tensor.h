#pragma once

#include "model/tensor_spec.h"
#include "worker/weights/tensor_source.h"

namespace weft {

// Reads a tensor that has an origin as if the file had it, given a reader of `spec.Stored()`.
TensorReader DeriveTensor(const TensorSpec& spec, TensorReader stored);

}  // namespace weft
