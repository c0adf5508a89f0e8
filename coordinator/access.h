#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/address.h"
#include "proto/tls.h"

namespace weft {

struct SecurityOptions {
  Tls tls;  // The coordinator's own.
  std::vector<std::string> api_keys;
  bool insecure = false;  // It may listen beyond loopback all the same.
};

// Who may do what on one of the coordinator's ports. docs/security.md has the table. Immutable.
class Access {
 public:
  // Each refuses to listen beyond loopback where strangers could get in.
  static absl::StatusOr<Access> ForGrpc(const Address& address, const SecurityOptions& options);
  static absl::StatusOr<Access> ForHttp(const Address& address, const SecurityOptions& options);

  absl::Status AdmitClient(const Caller& caller) const;
  absl::Status AdmitWorker(const Caller& caller) const;
  absl::Status AdmitOperator(const Caller& caller) const;

 private:
  Access(const Address& address, const SecurityOptions& options);

  bool has_tls_;
  bool is_exposed_;
  // Comparing digests takes no time that says anything of a key.
  std::set<std::string> key_digests_;
};

}  // namespace weft
