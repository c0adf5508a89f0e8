// An entry is `cache`/NAME-PLACE-TYPE/STATE.gguf. PLACE is a hash of the folder's full path, and
// STATE one of its files' names, sizes and times of change.
#include "tools/weft/models/conversion_cache.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <filesystem>
#include <vector>

#include "base/status.h"
#include "model/checkpoint/checkpoint.h"
#include "model/gguf/model_file.h"
#include "model/hub/file_lock.h"
#include "tools/weft/models/convert.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// Raise this when a change to the import should replace the files that users have cached.
constexpr int kImportVersion = 2;

std::string Hash(const std::string& text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

absl::StatusOr<std::string> State(const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> files, checkpoint::InputFiles(folder));
  std::string state = std::to_string(kImportVersion);
  for (const std::string& file : files) {
    struct stat info {};
    if (stat(file.c_str(), &info) != 0) return ErrnoError("cannot examine " + file);
    state +=
        fmt::format("\n{} {} {}.{}", file, info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
  }
  return Hash(state);
}

// A process that has an older version open keeps reading it. Failures cost only disk space.
void RemoveOtherVersions(const fs::path& current) {
  std::error_code error;
  for (fs::directory_iterator entry(current.parent_path(), error), end; entry != end;
       entry.increment(error)) {
    if (entry->path() != current && entry->path().filename() != "lock") {
      fs::remove(entry->path(), error);
    }
  }
}

}  // namespace

absl::StatusOr<std::string> ConvertOnce(const std::string& cache, const std::string& folder,
                                        const Mix& mix, int threads) {
  std::error_code error;
  const fs::path place = fs::canonical(folder, error);
  if (error) return NotFound("cannot open {}: {}", folder, error.message());
  WEFT_ASSIGN_OR_RETURN(const std::string state, State(place));
  const std::string entry =
      fmt::format("{}/{}-{}-{}", cache, place.filename().string(), Hash(place), mix.name);
  const std::string path = fmt::format("{}/{}.gguf", entry, state);
  if (gguf::ModelFile::Open(path).ok()) return path;

  // A folder that is no checkpoint leaves nothing in the cache.
  WEFT_RETURN_IF_ERROR(checkpoint::Config::Read(folder).status());
  WEFT_ASSIGN_OR_RETURN(const auto lock, hub::FileLock::Acquire(entry + "/lock"));
  if (gguf::ModelFile::Open(path).ok()) return path;  // Another process converted it.
  RemoveOtherVersions(path);
  WEFT_RETURN_IF_ERROR(ConvertModel(folder, path, mix, threads).status());
  return path;
}

}  // namespace weft
