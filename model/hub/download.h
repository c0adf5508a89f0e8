#pragma once

#include <string>

#include "absl/status/status.h"
#include "model/hub/http.h"
#include "model/hub/listing.h"

namespace weft::hub {

// Reads the file at `path` whole, and fails unless it has the size and checksum of `file`.
absl::Status Verify(const std::string& path, const RemoteFile& file);

// Makes `path` a verified copy of `file`, with progress, unless it is one already. The bytes gather
// in `path`.part, which a later call resumes. The caller keeps other processes away from both.
absl::Status Download(const Server& server, const std::string& repository, const RemoteFile& file,
                      const std::string& path);

// How much more of the disk Download would take.
int64_t BytesToDownload(const RemoteFile& file, const std::string& path);

}  // namespace weft::hub
