// A cluster's status or plan, for people.
#pragma once

#include <string>
#include <vector>

#include "weft/v1/cluster.pb.h"

namespace weft {

// A row for each worker, and lines for the context and the predicted speeds.
std::string FormatPlacement(const v1::ClusterStatus& status);

// Columns padded to line up. The first row is the heading.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

}  // namespace weft
