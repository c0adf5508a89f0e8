#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/spec.h"

namespace weft {

// A worker's loaded matrices. They outlast an epoch, so that the next loads only what is new to
// this worker. They belong to a back end that does nothing else, and are lent to those of the same
// device and options. One thread at a time uses it.
class WeightShelf {
 public:
  struct Key {
    std::string tensor;
    int64_t first_row;  // Which tells the parts of a joined tensor apart.
    Residence residence;
    int first_matrix;
    int matrices;

    static Key Of(const TensorSpec& spec, Residence residence) {
      return {spec.name, spec.origin ? spec.origin->first_row : 0, residence, spec.first_matrix,
              spec.matrices};
    }
    int end() const { return first_matrix + matrices; }
    auto operator<=>(const Key&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  explicit WeightShelf(std::unique_ptr<Backend> owner) : owner_(std::move(owner)) {}

  // Frees all but these, and the slices of stacks that lie within them. Nothing may be on loan.
  absl::Status KeepOnly(std::span<const Key> keys);
  // Cuts a slice of a stack that was kept into those that are here and the gaps between them.
  std::vector<ExpertRange> Divide(const Key& slice) const;

  bool Has(const Key& key) const { return matrices_.contains(key); }
  // Loads it if it is not here. The result owns nothing.
  absl::StatusOr<Weights> Lend(const Key& key, const WeightShape& shape, WeightSource source);

 private:
  std::vector<Key> Within(const Key& slice) const;

  std::unique_ptr<Backend> owner_;
  std::map<Key, Weights> matrices_;
};

}  // namespace weft
