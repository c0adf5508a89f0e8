#include "worker/weights/weight_shelf.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/status.h"

namespace weft {

absl::Status WeightShelf::KeepOnly(std::span<const Key> keys) {
  std::set<Key> kept;
  for (const Key& key : keys) std::ranges::copy(Within(key), std::inserter(kept, kept.end()));
  std::erase_if(matrices_, [&](const auto& entry) { return !kept.contains(entry.first); });
  return owner_->Finish();
}

std::vector<WeightShelf::Key> WeightShelf::Within(const Key& slice) const {
  const auto from = [&](int first) {
    return matrices_.lower_bound({slice.tensor, slice.first_row, slice.residence, first, 0});
  };
  std::vector<Key> within;
  for (auto entry = from(slice.first_matrix), end = from(slice.end()); entry != end; ++entry) {
    if (entry->first.end() <= slice.end()) within.push_back(entry->first);
  }
  return within;
}

std::vector<ExpertRange> WeightShelf::Divide(const Key& slice) const {
  std::set<int> cuts = {slice.first_matrix, slice.end()};
  for (const Key& held : Within(slice)) cuts.insert({held.first_matrix, held.end()});
  std::vector<ExpertRange> pieces;
  for (auto cut = cuts.begin(); *cut < slice.end(); ++cut)
    pieces.push_back({*cut, *std::next(cut) - *cut});
  return pieces;
}

absl::StatusOr<Weights> WeightShelf::Lend(const Key& key, const WeightShape& shape,
                                          WeightSource source) {
  if (!Has(key)) {
    WEFT_ASSIGN_OR_RETURN(Weights loaded, owner_->LoadWeights(shape, source));
    WEFT_RETURN_IF_ERROR(owner_->Finish());
    matrices_.emplace(key, std::move(loaded));
  }
  return Weights{shape, Buffer(matrices_.at(key).data.get(), [](std::byte*) {})};
}

}  // namespace weft
