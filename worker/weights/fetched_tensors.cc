#include "worker/weights/fetched_tensors.h"

#include <malloc.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>
#include <set>

#include "base/clock.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/status.h"
#include "base/units.h"

namespace weft {
namespace {

constexpr int64_t kPieceBytes = internal::MOST_PIECE_BYTES;

std::span<const std::byte> DataOf(const internal::Piece& piece) {
  return std::as_bytes(std::span(piece.data()));
}

}  // namespace

absl::Status FetchedTensors::Gather(std::span<const TensorSpec> tensors,
                                    const LoadObserver& fetched) {
  hashes_.clear();
  unhashed_.clear();
  hash_stream_.reset();

  std::vector<Piece> pieces;
  std::vector<CacheEntry> entries;
  std::set<uint64_t> listed;
  std::vector<TensorSpec> stored;
  for (const TensorSpec& tensor : tensors) stored.push_back(tensor.Stored());
  for (const TensorSpec& tensor : stored) {
    for (const Piece& piece : Cut(tensor)) {
      if (!listed.insert(piece.entry.id).second) continue;
      pieces.push_back(piece);
      entries.push_back(piece.entry);
    }
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<bool> present, cache_.Claim(entries));

  std::vector<Piece> cached;
  std::vector<Piece> missing;
  for (size_t i = 0; i < pieces.size(); ++i) (present[i] ? cached : missing).push_back(pieces[i]);
  for (const Piece& piece : cached) unhashed_.push_back(piece.entry.id);
  hash_stream_ = std::make_unique<PieceStream>(coordinator_, RequestFor(cached, true));
  if (missing.empty()) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(FetchAll(missing, fetched));
  malloc_trim(0);  // The weights are about to need the memory that the transfer has freed.
  return absl::OkStatus();
}

absl::StatusOr<TensorReader> FetchedTensors::Open(const TensorSpec& tensor,
                                                  const LoadObserver& fetched) {
  const auto kept = std::make_shared<const TensorSpec>(tensor);
  std::vector<Piece> pieces = Cut(*kept);
  for (Piece& piece : pieces) {
    WEFT_ASSIGN_OR_RETURN(piece.entry.hash, HashOf(piece, fetched));
  }
  return [this, kept, pieces = std::move(pieces), fetched](int64_t offset,
                                                           std::span<std::byte> into) {
    WEFT_CHECK(offset >= 0 && offset + std::ssize(into) <= kept->matrices * kept->matrix_bytes());
    for (int64_t at = kept->first_matrix * kept->matrix_bytes() + offset; !into.empty();) {
      const Piece& piece = *std::prev(std::ranges::upper_bound(pieces, at, {}, &Piece::offset));
      const int64_t bytes = std::min(piece.offset + piece.entry.bytes - at, std::ssize(into));
      WEFT_RETURN_IF_ERROR(ReadOrRepair(piece, at - piece.offset, into.first(bytes), fetched));
      into = into.subspan(bytes);
      at += bytes;
    }
    return absl::OkStatus();
  };
}

std::vector<FetchedTensors::Piece> FetchedTensors::Cut(const TensorSpec& tensor) const {
  std::vector<Piece> pieces;
  for (int matrix = tensor.first_matrix; matrix < tensor.first_matrix + tensor.matrices; ++matrix) {
    const int64_t end = (matrix + 1) * tensor.matrix_bytes();
    for (int64_t offset = end - tensor.matrix_bytes(); offset < end; offset += kPieceBytes) {
      const int64_t bytes = std::min(kPieceBytes, end - offset);
      const std::string place =
          fmt::format("{} {} {} {}", fingerprint_, tensor.name, offset, bytes);
      pieces.push_back({tensor.name, offset, {XXH3_64bits(place.data(), place.size()), bytes}});
    }
  }
  return pieces;
}

internal::FetchRequest FetchedTensors::RequestFor(std::span<const Piece> pieces,
                                                  bool hashes_only) const {
  internal::FetchRequest request;
  request.set_key(key_);
  request.set_hashes_only(hashes_only);
  for (const Piece& piece : pieces) {
    internal::TensorRange& range = *request.add_ranges();
    range.set_tensor(std::string(piece.tensor));
    range.set_offset(piece.offset);
    range.set_bytes(piece.entry.bytes);
  }
  return request;
}

absl::Status FetchedTensors::FetchAll(std::span<const Piece> pieces, const LoadObserver& fetched) {
  int64_t total = 0;
  for (const Piece& piece : pieces) total += piece.entry.bytes;
  LogInfo("fetching {} of weights from the coordinator", FormatBytes(total));
  std::optional<Progress> progress;
  if (CurrentLogLevel() <= LogLevel::kInfo) progress.emplace("fetching", total).Update(0);
  const Time start = Clock::now();

  PieceStream stream(coordinator_, RequestFor(pieces, false));
  internal::Piece answer;
  int64_t done = 0;
  for (const Piece& piece : pieces) {
    WEFT_RETURN_IF_ERROR(stream.Next(fetched, answer));
    const CacheEntry entry = {piece.entry.id, piece.entry.bytes, answer.hash()};
    WEFT_RETURN_IF_ERROR(cache_.Write(entry, DataOf(answer)));
    hashes_.emplace(entry.id, entry.hash);
    done += entry.bytes;
    if (progress) progress->Update(done);
  }
  progress.reset();
  LogInfo("fetched {} in {:.2f} s", FormatBytes(total), ToSeconds(Clock::now() - start));
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> FetchedTensors::HashOf(const Piece& piece, const LoadObserver& fetched) {
  while (!hashes_.contains(piece.entry.id)) {
    if (unhashed_.empty()) {
      return Internal("tensor {} from byte {} is not in its assignment", piece.tensor,
                      piece.offset);
    }
    internal::Piece answer;
    WEFT_RETURN_IF_ERROR(hash_stream_->Next(fetched, answer));
    hashes_.emplace(unhashed_.front(), answer.hash());
    unhashed_.pop_front();
  }
  if (unhashed_.empty()) hash_stream_.reset();
  return hashes_[piece.entry.id];
}

absl::Status FetchedTensors::ReadOrRepair(const Piece& piece, int64_t offset,
                                          std::span<std::byte> into, const LoadObserver& fetched) {
  if (cache_.Read(piece.entry, offset, into).ok()) return absl::OkStatus();
  const std::lock_guard lock(repair_mutex_);
  const absl::Status damage = cache_.Read(piece.entry, offset, into);
  if (damage.ok()) return damage;  // Another thread has seen to it.

  LogWarning("fetching a piece of {} again: {}", piece.tensor, Message(damage));
  internal::Piece answer;
  WEFT_RETURN_IF_ERROR(
      PieceStream(coordinator_, RequestFor({&piece, 1}, false)).Next(fetched, answer));
  if (answer.hash() != piece.entry.hash) {
    return FailedPrecondition("the coordinator's tensor {} has changed", piece.tensor);
  }
  std::ranges::copy(DataOf(answer).subspan(offset, into.size()), into.begin());
  // The reader has its bytes, so a full disk only means fetching them again next time.
  if (const absl::Status stored = cache_.Write(piece.entry, DataOf(answer)); !stored.ok()) {
    LogWarning("{}", Message(stored));
  }
  return absl::OkStatus();
}

}  // namespace weft
