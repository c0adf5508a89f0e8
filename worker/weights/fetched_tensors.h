#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "proto/tls.h"
#include "weft/internal/control.pb.h"
#include "worker/weights/piece_cache.h"
#include "worker/weights/tensor_source.h"
#include "worker/weights/tensors_client.h"

namespace weft {

// The coordinator's tensors, by way of a cache. Each matrix is cut into pieces of its own, which
// are the same under every placement.
//
// An entry's name says only where in which model a piece belongs, and a fingerprint does not see
// every byte. So an entry is used only with the hash that this coordinator gives for that piece.
class FetchedTensors final : public TensorSource {
 public:
  FetchedTensors(Remote coordinator, const internal::Welcome& welcome, PieceCache cache)
      : coordinator_(std::move(coordinator)),
        key_(welcome.fetch_key()),
        fingerprint_(welcome.fingerprint()),
        cache_(std::move(cache)) {}

  absl::Status Gather(std::span<const TensorSpec> tensors, const LoadObserver& fetched) override;
  absl::StatusOr<TensorReader> Open(const TensorSpec& tensor, const LoadObserver& fetched) override;

 private:
  struct Piece {
    std::string_view tensor;
    int64_t offset;
    CacheEntry entry;
  };

  // Without their hashes. They refer to `tensor`.
  std::vector<Piece> Cut(const TensorSpec& tensor) const;
  internal::FetchRequest RequestFor(std::span<const Piece> pieces, bool hashes_only) const;
  absl::Status FetchAll(std::span<const Piece> pieces, const LoadObserver& fetched);
  absl::StatusOr<uint64_t> HashOf(const Piece& piece, const LoadObserver& fetched);
  absl::Status ReadOrRepair(const Piece& piece, int64_t offset, std::span<std::byte> into,
                            const LoadObserver& fetched);

  const Remote coordinator_;
  const std::string key_;
  const std::string fingerprint_;
  PieceCache cache_;
  std::mutex repair_mutex_;

  std::map<uint64_t, uint64_t> hashes_;  // By entry.
  // The entries that Gather found in the cache and whose hashes are still to come. The coordinator
  // may have to read its file for them, so loading goes on meanwhile.
  std::deque<uint64_t> unhashed_;
  std::unique_ptr<PieceStream> hash_stream_;
};

}  // namespace weft
