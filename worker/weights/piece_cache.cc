#include "worker/weights/piece_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "base/host.h"
#include "base/log.h"
#include "base/status.h"
#include "base/units.h"

namespace weft {
namespace {

// The subfolder. Raise it with any change to the files' names or contents.
constexpr std::string_view kCacheLayout = "v1";
constexpr int kWriteAttempts = 10;

// An expert's matrix or a norm may be far smaller than what a file takes.
int64_t OnDisk(int64_t file_bytes) { return RoundUp(file_bytes, 4 * kKiB); }

int64_t TotalOf(const EntrySizes& entries) {
  int64_t total = 0;
  for (const auto& [id, bytes] : entries) total += bytes;
  return total;
}

std::string EntryName(uint64_t id) { return fmt::format("{:016x}.piece", id); }

struct StoredEntry {
  std::pair<int64_t, int64_t> claimed_at;  // Seconds and nanoseconds.
  uint64_t id;
  int64_t bytes;
};

struct CacheContents {
  EntrySizes claimed;
  int64_t awaited_bytes = 0;           // Of those claimed entries that are not there yet.
  std::vector<StoredEntry> evictable;  // The oldest first.
};

// Files may come and go meanwhile.
absl::StatusOr<CacheContents> TakeStock(const std::filesystem::path& folder) {
  CacheContents contents;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    uint64_t id = 0;
    std::from_chars(name.data(), name.data() + name.size(), id, 16);
    struct stat info {};
    if (stat(file->path().c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
    if (name == EntryName(id)) {
      contents.evictable.push_back(
          {{info.st_mtim.tv_sec, info.st_mtim.tv_nsec}, id, OnDisk(info.st_size)});
    } else {
      CacheClaim::ReadOrRemove(file->path(), contents.claimed);
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", folder.string(), error.message());
  contents.awaited_bytes = TotalOf(contents.claimed);
  std::erase_if(contents.evictable, [&](const StoredEntry& entry) {
    const auto claimed = contents.claimed.find(entry.id);
    if (claimed == contents.claimed.end()) return false;
    contents.awaited_bytes -= std::min(claimed->second, entry.bytes);
    return true;
  });
  std::ranges::sort(contents.evictable, {}, &StoredEntry::claimed_at);
  return contents;
}

}  // namespace

absl::StatusOr<PieceCache> PieceCache::Open(const std::string& folder,
                                            std::optional<int64_t> most_bytes) {
  PieceCache cache;
  cache.folder_ = std::filesystem::path(folder) / kCacheLayout;
  cache.most_bytes_ = most_bytes;
  WEFT_ASSIGN_OR_RETURN(cache.claim_, CacheClaim::Make(cache.folder_, {}));
  return cache;
}

absl::StatusOr<std::vector<bool>> PieceCache::Claim(std::span<const CacheEntry> entries) {
  EntrySizes sizes;
  for (const CacheEntry& entry : entries) sizes.emplace(entry.id, OnDisk(entry.file_bytes()));
  if (const int64_t share = TotalOf(sizes); most_bytes_ && share > *most_bytes_) {
    return ResourceExhausted("its weights take {} in {}, but --cache-size is {}",
                             FormatBytes(share), folder_.string(), FormatBytes(*most_bytes_));
  }
  WEFT_ASSIGN_OR_RETURN(claim_, CacheClaim::Make(folder_, sizes));
  claimed_ = std::move(sizes);

  std::vector<bool> present;
  for (const CacheEntry& entry : entries) {
    const std::string path = PathOf(entry.id);
    struct stat info {};
    present.push_back(stat(path.c_str(), &info) == 0 && info.st_size == entry.file_bytes());
    if (present.back()) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  }
  WEFT_RETURN_IF_ERROR(MakeRoom(/*fetches=*/std::ranges::count(present, false) > 0));
  return present;
}

absl::Status PieceCache::MakeRoom(bool fetches) const {
  WEFT_ASSIGN_OR_RETURN(const CacheContents contents, TakeStock(folder_));
  const int64_t claimed = TotalOf(contents.claimed);
  const int64_t missing_bytes = contents.awaited_bytes;
  int64_t evictable = 0;
  for (const StoredEntry& entry : contents.evictable) evictable += entry.bytes;
  const int64_t room = FreeDiskBytes(folder_) + evictable;
  if (fetches && missing_bytes > room) {
    return ResourceExhausted("{} of weights are to be fetched, but the disk of {} has room for {}",
                             FormatBytes(missing_bytes), folder_.string(), FormatBytes(room));
  }
  if (most_bytes_ && claimed > *most_bytes_) {
    LogWarning("the workers that share {} are using {}, which is more than --cache-size",
               folder_.string(), FormatBytes(claimed));
  }
  // Of workers that restart together, the first must not evict what the others are about to claim.
  if (!fetches) return absl::OkStatus();

  const int64_t bound = most_bytes_.value_or((room + claimed - missing_bytes) / 2);
  const int64_t may_stay = std::min(bound - claimed, room - missing_bytes);
  for (const StoredEntry& entry : contents.evictable) {
    if (evictable <= may_stay) break;
    const std::string path = PathOf(entry.id);
    if (unlink(path.c_str()) != 0 && errno != ENOENT) return ErrnoError("cannot evict " + path);
    evictable -= entry.bytes;
  }
  return absl::OkStatus();
}

absl::Status PieceCache::Write(const CacheEntry& entry, std::span<const std::byte> data) {
  // Someone may delete the cache at any time.
  absl::Status status;
  for (int attempt = 0; attempt < kWriteAttempts; ++attempt) {
    status = TryWrite(entry, data);
    if (!absl::IsNotFound(status)) break;
  }
  return status;
}

absl::Status PieceCache::TryWrite(const CacheEntry& entry, std::span<const std::byte> data) {
  if (!claim_->exists()) {
    WEFT_ASSIGN_OR_RETURN(claim_, CacheClaim::Make(folder_, claimed_));
  }
  const std::string partial = claim_->partial_path();
  const std::string path = PathOf(entry.id);
  WEFT_RETURN_IF_ERROR(WriteEntryFile(partial, entry, data));
  return std::rename(partial.c_str(), path.c_str()) == 0 ? absl::OkStatus()
                                                         : ErrnoError("cannot create " + path);
}

absl::Status PieceCache::Read(const CacheEntry& entry, int64_t offset,
                              std::span<std::byte> into) const {
  return ReadEntryFile(PathOf(entry.id), entry, offset, into);
}

std::string PieceCache::PathOf(uint64_t id) const { return folder_ / EntryName(id); }

}  // namespace weft
