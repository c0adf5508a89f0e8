#include "proto/tls.h"

#include <curl/curl.h>

#include <cstring>

#include "base/status.h"
#include "proto/openssl.h"

namespace weft {
namespace {

struct Handshake {
  CURLcode outcome = CURLE_OK;
  char detail[CURL_ERROR_SIZE] = {};
};

Handshake ShakeHands(const Remote& server) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  const auto set_pem = [&](CURLoption option, const std::string& pem) {
    curl_blob blob = {const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_NOCOPY};
    if (!pem.empty()) set(option, &blob);
  };
  Handshake handshake;
  set(CURLOPT_URL, ("https://" + server.address.ToString()).c_str());
  set(CURLOPT_ERRORBUFFER, handshake.detail);
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECT_ONLY, 1L);
  set(CURLOPT_CONNECTTIMEOUT_MS, 2000L);
  // In TLS 1.3 a server's verdict on the client comes after the handshake.
  set(CURLOPT_SSLVERSION, 0L | CURL_SSLVERSION_MAX_TLSv1_2);
  set(CURLOPT_SSL_VERIFYPEER, server.tls.enabled() ? 1L : 0L);
  set(CURLOPT_SSL_VERIFYHOST, server.tls.enabled() && !server.tls.is_node() ? 2L : 0L);
  set_pem(CURLOPT_CAINFO_BLOB, server.tls.authority);
  set_pem(CURLOPT_SSLCERT_BLOB, server.tls.certificate);
  set_pem(CURLOPT_SSLKEY_BLOB, server.tls.key);
  handshake.outcome = curl_easy_perform(curl.get());
  return handshake;
}

}  // namespace

absl::Status CheckTls(const Tls& tls) {
  using openssl::Owned;
  const Owned<X509_STORE> store(X509_STORE_new());
  int authorities = 0;
  for (const auto pem = openssl::Reader(tls.authority);
       auto next = openssl::NextCertificate(pem);) {
    authorities += X509_STORE_add_cert(store.get(), next.get());
  }
  if (authorities == 0) return InvalidArgument("the CA's file has no certificate in PEM");
  if (!tls.is_node() && tls.key.empty()) return absl::OkStatus();

  const Owned<X509> certificate = openssl::NextCertificate(openssl::Reader(tls.certificate));
  if (!certificate) return InvalidArgument("{} has no certificate in PEM", kCertificateFile);
  const Owned<EVP_PKEY> key = openssl::NextKey(openssl::Reader(tls.key));
  if (!key || X509_check_private_key(certificate.get(), key.get()) != 1) {
    return InvalidArgument("{} is not the unencrypted key of {}", kKeyFile, kCertificateFile);
  }
  const Owned<X509_STORE_CTX> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), store.get(), certificate.get(), nullptr);
  if (X509_verify_cert(check.get()) != 1) {
    return InvalidArgument("the CA in {} does not vouch for {}: {}", kAuthorityFile,
                           kCertificateFile,
                           X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get())));
  }
  if (X509_check_host(certificate.get(), kNodeName, 0, 0, nullptr) != 1) {
    return InvalidArgument("{} lacks the name {}, which every node has", kCertificateFile,
                           kNodeName);
  }
  return absl::OkStatus();
}

absl::Status DiagnoseTls(const Remote& server) {
  const Handshake handshake = ShakeHands(server);
  const std::string address = server.address.ToString();
  if (!server.tls.enabled()) {
    if (handshake.outcome != CURLE_OK) return absl::OkStatus();
    return Unauthenticated(
        "{} uses TLS, and this has no certificate: a node needs --certs, and a client --ca",
        address);
  }
  if (std::strstr(handshake.detail, "subject name") != nullptr) {
    return Unauthenticated(
        "the certificate of {} does not name that host: make one with `weft certs DIR HOST` or "
        "--alias",
        address);
  }
  if (handshake.outcome == CURLE_PEER_FAILED_VERIFICATION) {
    return Unauthenticated("the certificate of {} is not one that this CA vouches for ({})",
                           address, handshake.detail);
  }
  if (std::strstr(handshake.detail, "wrong version number") != nullptr) {
    return Unauthenticated("{} does not use TLS: start it with --certs too", address);
  }
  // It hangs up without a word, as it would if it were just stopping.
  if (handshake.outcome == CURLE_SSL_CONNECT_ERROR && server.tls.is_node() &&
      ShakeHands({server.address}).outcome == CURLE_OK &&
      ShakeHands(server).outcome == CURLE_SSL_CONNECT_ERROR) {
    return Unauthenticated(
        "{} refused this certificate: it has another CA, or by its clock this has expired",
        address);
  }
  return absl::OkStatus();
}

}  // namespace weft
