// Where certificates and API keys come from. A secret is never a flag's value.
#pragma once

#include <string>
#include <string_view>

#include "client/client.h"
#include "coordinator/access.h"
#include "tools/weft/flags.h"

namespace weft {

class SecurityFlags {
 public:
  void DeclareCertificates(Flags& flags);
  void DeclareInsecure(Flags& flags);
  void DeclareApiKeys(Flags& flags);
  // Certificates, API keys, and the CA alone.
  void DeclareForClient(Flags& flags);
  void DeclareAuthority(Flags& flags);

  // Both read the files, and fall back on the environment.
  absl::StatusOr<SecurityOptions> ForServer() const;
  absl::StatusOr<ClientCredentials> ForClient() const;

  // The same choices, for a local worker.
  std::vector<std::string> WorkerArguments() const;

 private:
  std::string certificates_;
  std::string authority_;
  std::string key_file_;
  bool insecure_ = false;
};

}  // namespace weft
