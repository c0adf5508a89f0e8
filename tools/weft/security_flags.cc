#include "tools/weft/security_flags.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tools/weft/io.h"

namespace weft {
namespace {

std::string FromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

absl::StatusOr<Tls> ReadNodeFolder(const std::string& folder) {
  Tls tls;
  WEFT_ASSIGN_OR_RETURN(tls.authority, ReadInput(folder + "/" + kAuthorityFile));
  WEFT_ASSIGN_OR_RETURN(tls.certificate, ReadInput(folder + "/" + kCertificateFile));
  WEFT_ASSIGN_OR_RETURN(tls.key, ReadInput(folder + "/" + kKeyFile));
  if (!tls.is_node()) return InvalidArgument("{}/{} is empty", folder, kCertificateFile);
  WEFT_RETURN_IF_ERROR(Annotate(CheckTls(tls), folder));
  return tls;
}

// The messages never quote a line.
absl::StatusOr<std::vector<std::string>> ParseKeys(const std::string& text,
                                                   std::string_view source) {
  std::vector<std::string> keys;
  int number = 0;
  for (const auto line : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    const std::string key(absl::StripAsciiWhitespace(line));
    ++number;
    if (key.empty() || key.starts_with('#')) continue;
    if (!std::ranges::all_of(key, absl::ascii_isgraph)) {
      return InvalidArgument("line {} of {} is not a key, which is ASCII without spaces", number,
                             source);
    }
    keys.push_back(key);
  }
  if (keys.empty()) return InvalidArgument("{} has no API key", source);
  return keys;
}

}  // namespace

void SecurityFlags::DeclareCertificates(Flags& flags) {
  flags.Group("Security");
  flags.Path("--certs", "DIR", certificates_,
             "This node's folder from `weft certs`, which turns on TLS (default: $WEFT_CERTS)");
}

void SecurityFlags::DeclareInsecure(Flags& flags) {
  flags.Switch("--insecure", insecure_, "Listen beyond loopback without certificates or keys");
}

void SecurityFlags::DeclareApiKeys(Flags& flags) {
  flags.Path("--api-key-file", "FILE", key_file_,
             "A key on each line; a client sends the first (default: $WEFT_API_KEY)");
}

void SecurityFlags::DeclareAuthority(Flags& flags) {
  flags.Group("Security");
  flags.Path("--ca", "FILE", authority_, "Talk TLS to a server that this CA vouches for");
}

void SecurityFlags::DeclareForClient(Flags& flags) {
  DeclareCertificates(flags);
  DeclareAuthority(flags);
  DeclareApiKeys(flags);
}

absl::StatusOr<SecurityOptions> SecurityFlags::ForServer() const {
  SecurityOptions options = {.insecure = insecure_};
  const std::string folder = certificates_.empty() ? FromEnvironment("WEFT_CERTS") : certificates_;
  if (!folder.empty()) {
    WEFT_ASSIGN_OR_RETURN(options.tls, ReadNodeFolder(folder));
  }
  if (!key_file_.empty()) {
    WEFT_ASSIGN_OR_RETURN(const std::string text, ReadInput(key_file_));
    WEFT_ASSIGN_OR_RETURN(options.api_keys, ParseKeys(text, key_file_));
  } else if (const std::string text = FromEnvironment("WEFT_API_KEY"); !text.empty()) {
    WEFT_ASSIGN_OR_RETURN(options.api_keys, ParseKeys(text, "WEFT_API_KEY"));
  }
  return options;
}

absl::StatusOr<ClientCredentials> SecurityFlags::ForClient() const {
  WEFT_ASSIGN_OR_RETURN(const SecurityOptions options, ForServer());
  ClientCredentials credentials = {options.tls,
                                   options.api_keys.empty() ? "" : options.api_keys.front()};
  if (authority_.empty()) return credentials;
  if (!certificates_.empty()) return InvalidArgument("give only one of --ca and --certs");
  credentials.tls = {};
  WEFT_ASSIGN_OR_RETURN(credentials.tls.authority, ReadInput(authority_));
  WEFT_RETURN_IF_ERROR(Annotate(CheckTls(credentials.tls), authority_));
  return credentials;
}

std::vector<std::string> SecurityFlags::WorkerArguments() const {
  std::vector<std::string> arguments;
  if (!certificates_.empty()) arguments.push_back("--certs=" + certificates_);
  if (insecure_) arguments.emplace_back("--insecure");
  return arguments;
}

}  // namespace weft
