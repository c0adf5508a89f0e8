// A cluster's status or plan, for people and for programs.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/v1/cluster.pb.h"

namespace weft {

// A row for each worker, and a line for the context.
std::string FormatPlacement(const v1::ClusterStatus& status);

// Every field under its name in the .proto file, zeros too, and numbers as numbers. Protobuf's own
// JSON would quote each size.
std::string FormatJson(const google::protobuf::Message& message);

// The workers' layer counts from such JSON.
absl::StatusOr<std::vector<int>> ReadPlanFile(const std::string& path);

// Columns padded to line up. The first row is the heading.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

}  // namespace weft
