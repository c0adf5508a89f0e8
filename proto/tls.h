// A cluster's certificates, and who is at the other end of a connection.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/address.h"

namespace weft {

// Every node's certificate has this name too. Nodes check for it, since their addresses change.
inline constexpr char kNodeName[] = "node.weft.invalid";

// The files of a node's folder.
inline constexpr char kAuthorityFile[] = "ca.pem";
inline constexpr char kCertificateFile[] = "node.pem";
inline constexpr char kKeyFile[] = "node.key";

// In PEM. A node has all three, a client only the first, and plain text none.
struct Tls {
  std::string authority;
  std::string certificate;
  std::string key;

  bool enabled() const { return !authority.empty(); }
  bool is_node() const { return !certificate.empty(); }
};

// Whether it parses and, for a node, whether its peers would accept it today.
absl::Status CheckTls(const Tls& tls);

// A server, and how to talk to it.
struct Remote {
  Address address;
  Tls tls;
};

// gRPC does not say why a connection failed, so this shakes hands by itself. It returns an error
// only if the certificates, or the lack of them at one end, are the cause.
absl::Status DiagnoseTls(const Remote& server);

struct Caller {
  bool is_node = false;
  std::string authorization;  // The header's value.
};

}  // namespace weft
