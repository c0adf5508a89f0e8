#include "model/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/status.h"
#include "base/units.h"

namespace weft::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

std::string BaseName(const RemoteFile& file) { return file.path.substr(file.path.rfind('/') + 1); }

absl::StatusOr<std::string> Checksum(const MappedFile& local, const RemoteFile& file) {
  const bool is_blob = file.checksum.size() == kSha1Digits;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest(EVP_MD_CTX_new(),
                                                                  EVP_MD_CTX_free);
  if (EVP_DigestInit_ex(digest.get(), is_blob ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    return Internal("OpenSSL cannot compute {}", is_blob ? "SHA-1" : "SHA-256");
  }
  if (is_blob) {
    const std::string prefix = fmt::format("blob {}", file.size);
    EVP_DigestUpdate(digest.get(), prefix.c_str(), prefix.size() + 1);  // With its zero byte.
  }

  Progress progress("Checking " + BaseName(file), file.size);
  std::vector<std::byte> chunk;
  for (int64_t done = 0; done < file.size; progress.Update(done += std::ssize(chunk))) {
    chunk.resize(std::min(kMiB, file.size - done));
    WEFT_RETURN_IF_ERROR(local.Read(done, chunk));
    EVP_DigestUpdate(digest.get(), chunk.data(), chunk.size());
  }
  std::string sum(EVP_MD_CTX_size(digest.get()), '\0');
  EVP_DigestFinal_ex(digest.get(), reinterpret_cast<unsigned char*>(sum.data()), nullptr);
  return absl::BytesToHexString(sum);
}

// Fetches what `partial` lacks, or all of it again. Returns whether it built on earlier bytes.
absl::StatusOr<bool> Complete(const Server& server, const std::string& repository,
                              const RemoteFile& file, const std::string& partial) {
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return ErrnoError("cannot create " + partial);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  const int64_t start = lseek(descriptor, 0, SEEK_END);
  if (start >= file.size) return start > 0;

  Progress progress("Downloading " + BaseName(file), file.size);
  progress.Update(start);
  const auto store = [&](int64_t position, std::string_view piece) {
    if (position + std::ssize(piece) > file.size) {
      return DataLoss("the server sends more than the {} bytes that it listed", file.size);
    }
    while (!piece.empty()) {
      const ssize_t count =
          TEMP_FAILURE_RETRY(pwrite(descriptor, piece.data(), piece.size(), position));
      if (count < 0) return ErrnoError("cannot write " + partial);
      piece.remove_prefix(count);
      position += count;
    }
    progress.Update(position);
    return absl::OkStatus();
  };
  WEFT_RETURN_IF_ERROR(Get(server, file.UrlPath(repository), start, store).status());
  if (fsync(descriptor) != 0) return ErrnoError("cannot write " + partial);
  return start > 0;
}

}  // namespace

absl::Status Verify(const std::string& path, const RemoteFile& file) {
  WEFT_ASSIGN_OR_RETURN(const auto local, MappedFile::Open(path));
  if (std::ssize(local->bytes()) != file.size) {
    return DataLoss("{} has {} bytes, not {}", file.path, local->bytes().size(), file.size);
  }
  WEFT_ASSIGN_OR_RETURN(const std::string checksum, Checksum(*local, file));
  if (checksum == file.checksum) return absl::OkStatus();
  return DataLoss("{} has the checksum {}, not {}", file.path, checksum, file.checksum);
}

int64_t BytesToDownload(const RemoteFile& file, const std::string& path) {
  int64_t held = 0;
  for (const std::string& name : {path, path + ".part"}) {
    struct stat info {};
    if (stat(name.c_str(), &info) == 0) held += info.st_size;
  }
  return std::max<int64_t>(file.size - held, 0);
}

absl::Status Download(const Server& server, const std::string& repository, const RemoteFile& file,
                      const std::string& path) {
  // The hub shows asterisks to those who may not download a file.
  if (file.checksum.starts_with('*')) {
    return PermissionDenied("{} is gated: accept its terms on the hub, and set HF_TOKEN",
                            file.path);
  }
  if (file.checksum.size() != kSha1Digits && file.checksum.size() != kSha256Digits) {
    return DataLoss("{} is listed with \"{}\", which is no checksum", file.path, file.checksum);
  }
  if (Verify(path, file).ok()) return absl::OkStatus();

  const std::string partial = path + ".part";
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const bool resumed, Complete(server, repository, file, partial));
    const absl::Status verdict = Verify(partial, file);
    if (verdict.ok()) break;
    if (unlink(partial.c_str()) != 0) return ErrnoError("cannot remove " + partial);
    // The earlier bytes may have been of another version, which is worth one fresh start.
    if (!resumed) return Annotate(verdict, "the download is damaged");
  }
  if (rename(partial.c_str(), path.c_str()) != 0) return ErrnoError("cannot create " + path);
  return absl::OkStatus();
}

}  // namespace weft::hub
