#include "coordinator/access.h"

#include <openssl/sha.h>

#include "absl/strings/match.h"
#include "base/status.h"

namespace weft {
namespace {

std::string DigestOf(std::string_view key) {
  unsigned char digest[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), digest);
  return {std::begin(digest), std::end(digest)};
}

absl::Status KeyRefusal(std::string_view message) {
  return WithDetail(Unauthenticated("{}", message), Detail::kReason, "invalid_api_key");
}

}  // namespace

Access::Access(const Address& address, const SecurityOptions& options)
    : has_tls_(options.tls.enabled()), is_exposed_(!IsLoopback(address.host) && !options.insecure) {
  for (const std::string& key : options.api_keys) key_digests_.insert(DigestOf(key));
}

absl::StatusOr<Access> Access::ForGrpc(const Address& address, const SecurityOptions& options) {
  Access access(address, options);
  if (!access.is_exposed_ || access.has_tls_) return access;
  return InvalidArgument(
      "anyone who can reach {} could use the model or join as a worker: give --certs (see `weft "
      "certs`), or --insecure on a network that you trust",
      address.ToString());
}

absl::StatusOr<Access> Access::ForHttp(const Address& address, const SecurityOptions& options) {
  Access access(address, options);
  if (!access.is_exposed_ || (access.has_tls_ && !options.api_keys.empty())) return access;
  return InvalidArgument(
      "HTTP on {} would be open to others: give both --certs and --api-key-file, or --insecure on "
      "a network that you trust",
      address.ToString());
}

absl::Status Access::AdmitClient(const Caller& caller) const {
  if (caller.is_node) return absl::OkStatus();
  if (key_digests_.empty()) {
    return is_exposed_ ? Unauthenticated(
                             "this server has no API keys, so it takes only callers "
                             "with a node's certificate (--certs)")
                       : absl::OkStatus();
  }
  constexpr char kScheme[] = "Bearer ";
  if (!absl::StartsWithIgnoreCase(caller.authorization, kScheme)) {
    return KeyRefusal(
        "this server needs an API key, sent as \"Authorization: Bearer KEY\" (weft's commands take "
        "--api-key-file)");
  }
  const std::string key = caller.authorization.substr(sizeof kScheme - 1);
  return key_digests_.contains(DigestOf(key))
             ? absl::OkStatus()
             : KeyRefusal("the API key is not one of this server's");
}

absl::Status Access::AdmitWorker(const Caller& caller) const {
  if (caller.is_node || !has_tls_) return absl::OkStatus();
  return PermissionDenied("a worker needs a node's certificate (--certs), and this has none");
}

absl::Status Access::AdmitOperator(const Caller& caller) const {
  if (caller.is_node || (!has_tls_ && key_digests_.empty())) return absl::OkStatus();
  return PermissionDenied(
      "draining takes a node's certificate (--certs), not an API key; SIGTERM to the worker drains "
      "it too");
}

}  // namespace weft
