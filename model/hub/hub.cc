#include "model/hub/hub.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/host.h"
#include "base/status.h"
#include "base/units.h"
#include "model/checkpoint/checkpoint.h"
#include "model/hub/download.h"
#include "model/hub/file_lock.h"
#include "model/hub/headers.h"
#include "model/hub/listing.h"
#include "model/hub/manifest.h"
#include "model/hub/selection.h"

namespace weft::hub {
namespace {

// One reference's place in the cache. The repository's files keep their own paths, and the lock and
// the manifests are in .weft/, where no listed file can be.
class Fetcher {
 public:
  Fetcher(const Server& server, const std::string& cache, const Reference& reference)
      : server_(server),
        reference_(reference),
        folder_(cache + "/" + reference.repository),
        gguf_manifest_(folder_ + "/.weft/gguf-" + Escape(absl::AsciiStrToUpper(reference.quant))),
        checkpoint_manifest_(folder_ + "/.weft/checkpoint") {}

  absl::StatusOr<std::string> Fetch(const absl::Status& checkpoint_objection) {
    if (const auto path = FindCached(checkpoint_objection.ok())) return *path;

    // A mistyped reference fails here, before it has left anything in the cache.
    WEFT_ASSIGN_OR_RETURN(const std::vector<RemoteFile> gguf, Select(checkpoint_objection));

    WEFT_ASSIGN_OR_RETURN(const auto lock, FileLock::Acquire(folder_ + "/.weft/lock"));
    if (const auto path = FindCached(gguf.empty())) return *path;  // Another process fetched it.
    if (gguf.empty()) {
      WEFT_RETURN_IF_ERROR(DownloadCheckpoint());
      WEFT_RETURN_IF_ERROR(WriteManifest(checkpoint_manifest_, folder_, downloaded_));
      return folder_;
    }
    WEFT_RETURN_IF_ERROR(CheckRoomFor(gguf));
    for (const RemoteFile& file : gguf) WEFT_RETURN_IF_ERROR(DownloadFile(file.path));
    WEFT_RETURN_IF_ERROR(WriteManifest(gguf_manifest_, folder_, downloaded_));
    return folder_ + "/" + gguf.front().path;
  }

  absl::StatusOr<Preview> Peek(const absl::Status& checkpoint_objection) {
    if (const auto path = FindCached(checkpoint_objection.ok())) return *path;
    WEFT_ASSIGN_OR_RETURN(const std::vector<RemoteFile> gguf, Select(checkpoint_objection));
    if (gguf.empty()) return OutlineCheckpoint(server_, reference_.repository, listing_);
    return ReadGgufHeaders(server_, reference_.repository, gguf);
  }

 private:
  // The GGUF files that the reference means, or none if it means a checkpoint.
  absl::StatusOr<std::vector<RemoteFile>> Select(const absl::Status& checkpoint_objection) {
    WEFT_ASSIGN_OR_RETURN(listing_, ListRepository(server_, reference_.repository));
    WEFT_ASSIGN_OR_RETURN(std::vector<RemoteFile> gguf, SelectGguf(listing_, reference_.quant));
    if (gguf.empty()) {
      WEFT_RETURN_IF_ERROR(CheckHasCheckpoint());
      WEFT_RETURN_IF_ERROR(checkpoint_objection);
    }
    return gguf;
  }

  std::optional<std::string> FindCached(bool or_checkpoint) const {
    if (const auto files = ReadManifest(gguf_manifest_, folder_)) {
      return folder_ + "/" + files->front().path;
    }
    if (or_checkpoint && ReadManifest(checkpoint_manifest_, folder_)) return folder_;
    return std::nullopt;
  }

  const RemoteFile* Find(std::string_view path) const { return FindFile(listing_, path); }

  absl::Status CheckHasCheckpoint() const {
    const std::string_view weights = Find(checkpoint::kWeightsIndexFile) != nullptr
                                         ? checkpoint::kWeightsIndexFile
                                         : checkpoint::kWeightsFile;
    for (const std::string_view name : {weights, {"config.json"}, {"tokenizer.json"}}) {
      if (Find(name) == nullptr) {
        return NotFound("the repository has no GGUF model, and no {} to convert", name);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckRoomFor(const std::vector<RemoteFile>& files) const {
    int64_t lacking = 0;
    for (const RemoteFile& file : files)
      lacking += BytesToDownload(file, folder_ + "/" + file.path);
    const int64_t room = FreeDiskBytes(folder_);
    if (lacking <= room) return absl::OkStatus();
    return ResourceExhausted(
        "it takes {} more, and {} has {} free: set WEFT_CACHE_DIR to a larger disk",
        FormatBytes(lacking), folder_, FormatBytes(room));
  }

  absl::Status DownloadFile(std::string_view path) {
    const RemoteFile* const file = Find(path);
    if (file == nullptr) return NotFound("the repository has no {}", path);
    const std::string local = folder_ + "/" + file->path;
    WEFT_RETURN_IF_ERROR(CreateFoldersFor(local));
    WEFT_RETURN_IF_ERROR(Download(server_, reference_.repository, *file, local));
    downloaded_.push_back(*file);
    return absl::OkStatus();
  }

  absl::Status DownloadCheckpoint() {
    for (const std::string_view name : checkpoint::kDescriptionFiles) {
      if (Find(name) != nullptr) WEFT_RETURN_IF_ERROR(DownloadFile(name));
    }
    // An unsupported model is refused before its weights are fetched.
    WEFT_RETURN_IF_ERROR(checkpoint::Config::Read(folder_).status());

    std::vector<std::string> shards = {std::string(checkpoint::kWeightsFile)};
    if (Find(checkpoint::kWeightsFile) == nullptr) {
      WEFT_RETURN_IF_ERROR(DownloadFile(checkpoint::kWeightsIndexFile));
      WEFT_ASSIGN_OR_RETURN(shards, checkpoint::IndexedShards(folder_));
    }
    std::vector<RemoteFile> weights = listing_;
    std::erase_if(weights,
                  [&](const auto& file) { return std::ranges::count(shards, file.path) == 0; });
    WEFT_RETURN_IF_ERROR(CheckRoomFor(weights));
    for (const std::string& shard : shards) WEFT_RETURN_IF_ERROR(DownloadFile(shard));
    return absl::OkStatus();
  }

  const Server& server_;
  const Reference& reference_;
  const std::string folder_;
  const std::string gguf_manifest_;
  const std::string checkpoint_manifest_;
  std::vector<RemoteFile> listing_;
  std::vector<RemoteFile> downloaded_;
};

}  // namespace

absl::StatusOr<std::string> Fetch(const Server& server, const std::string& cache,
                                  const Reference& reference,
                                  const absl::Status& checkpoint_objection) {
  absl::StatusOr<std::string> path = Fetcher(server, cache, reference).Fetch(checkpoint_objection);
  WEFT_RETURN_IF_ERROR(Annotate(path.status(), fmt::format("{}{}", kScheme, reference.repository)));
  return path;
}

absl::StatusOr<Preview> Peek(const Server& server, const std::string& cache,
                             const Reference& reference, const absl::Status& checkpoint_objection) {
  absl::StatusOr<Preview> preview = Fetcher(server, cache, reference).Peek(checkpoint_objection);
  WEFT_RETURN_IF_ERROR(
      Annotate(preview.status(), fmt::format("{}{}", kScheme, reference.repository)));
  return preview;
}

}  // namespace weft::hub
