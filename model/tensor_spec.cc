#include "model/tensor_spec.h"

namespace weft {

TensorSpec TensorSpec::Slice(ExpertRange experts) const {
  TensorSpec slice = *this;
  slice.first_matrix = experts.first;
  slice.matrices = experts.count;
  return slice;
}

TensorSpec TensorSpec::Cut(int64_t first_row, int64_t run, int64_t runs, int64_t period) const {
  Origin from = origin.value_or(Origin{type, rows, columns});
  from.first_row += first_row;
  from.run = run;
  from.period = period;
  return {name, type, runs * run, columns, first_matrix, matrices, from};
}

TensorSpec TensorSpec::Transposed() const {
  Origin from = origin.value_or(Origin{type, rows, columns, /*first_row=*/0, /*run=*/rows});
  from.transposed = true;
  const TensorType floats = type == TensorType::kF32 ? type : TensorType::kF16;
  return {name, floats, columns, rows, first_matrix, matrices, from};
}

TensorSpec TensorSpec::Stored() const {
  if (!origin) return *this;
  return {name, origin->type, origin->rows, origin->columns, first_matrix, matrices};
}

}  // namespace weft
