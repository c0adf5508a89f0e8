// A manifest records that a model's files are all in the cache, so that it opens with no network.
// Each line is a file's size, time of change, checksum and path, separated by tabs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "model/hub/listing.h"

namespace weft::hub {

// `files` have been verified inside `folder`.
absl::Status WriteManifest(const std::string& path, const std::string& folder,
                           std::span<const RemoteFile> files);

// The files, if the manifest is whole and every one is intact. Only those that have been touched
// since it was written are read.
std::optional<std::vector<RemoteFile>> ReadManifest(const std::string& path,
                                                    const std::string& folder);

}  // namespace weft::hub
