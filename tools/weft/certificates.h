// Makes the certificates of a cluster.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

struct KeyPair {
  std::string certificate;  // Both in PEM.
  std::string key;
};

absl::StatusOr<KeyPair> MakeAuthority(int days);

// It is good for both ends of a connection. Clients may reach it by `names`, which are host names
// or addresses, and by loopback.
absl::StatusOr<KeyPair> MakeNode(const KeyPair& authority, std::span<const std::string> names,
                                 int days);

}  // namespace weft
