// Small seeded computations that any back end can run, and that on a GPU reach every kernel that a
// model needs. The self-test compares their results.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/self_test/self_test.h"

namespace weft::cuda {

struct Exercise {
  std::string kernel;
  std::function<absl::StatusOr<std::vector<float>>(Backend&)> run;
};

struct Exercises {
  WorkspaceShape shape;
  std::vector<Exercise> list;
};

using MakeExercises = absl::StatusOr<Exercises> (*)(Stream&, Path, const KernelNeeds&);

absl::StatusOr<Exercises> ProductExercises(Stream& stream, Path path, const KernelNeeds& needs);
absl::StatusOr<Exercises> AttentionExercises(Stream& stream, Path path, const KernelNeeds& needs);
// Operations on rows, routing, DeltaNet and the choice of tokens, which have one form on any card.
absl::StatusOr<Exercises> RowExercises(Stream& stream, Path path, const KernelNeeds& needs);

}  // namespace weft::cuda
