#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

struct Address {
  std::string host;  // A name, or an IPv4 or IPv6 address without brackets.
  int port = 0;

  // Reads HOST:PORT or [IPV6]:PORT.
  static absl::StatusOr<Address> Parse(std::string_view text);
  std::string ToString() const;

  bool IsWildcard() const { return host == "0.0.0.0" || host == "::"; }
};

// It resolves nothing, so the only name that counts is "localhost".
inline bool IsLoopback(std::string_view host) {
  const bool is_numeric = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return (is_numeric && host.starts_with("127.")) || host == "::1" || host == "localhost";
}

// This machine's address on the interface that leads to `peer`. It sends nothing.
absl::StatusOr<std::string> LocalHostToward(const Address& peer);

}  // namespace weft
