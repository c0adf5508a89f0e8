#include "tools/weft/certificates.h"

#include <openssl/err.h>

#include <initializer_list>

#include "base/random.h"
#include "base/status.h"
#include "proto/openssl.h"
#include "proto/tls.h"

namespace weft {
namespace {

using openssl::Owned;

// Hosts' clocks differ.
constexpr int kBackdatingSeconds = 24 * 60 * 60;

struct Extension {
  int id;
  std::string value;
};

template <typename Write>
std::string ToPem(Write write) {
  const Owned<BIO> out(BIO_new(BIO_s_mem()));
  write(out.get());
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(out.get(), &text);
  return {text, size};
}

// Without an issuer, it signs itself.
absl::StatusOr<KeyPair> Issue(const std::string& subject, int days, X509* issuer,
                              EVP_PKEY* issuer_key, std::initializer_list<Extension> extensions) {
  const Owned<EVP_PKEY> key(EVP_EC_gen("P-256"));
  const Owned<X509> owned(X509_new());
  X509* const made = owned.get();
  if (issuer == nullptr) issuer = made;
  bool ok =
      key && X509_set_version(made, X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), RandomBits()) &&
      X509_gmtime_adj(X509_getm_notBefore(made), -kBackdatingSeconds) &&
      X509_time_adj_ex(X509_getm_notAfter(made), days, 0, nullptr) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const uint8_t*>(subject.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(made, X509_get_subject_name(issuer)) && X509_set_pubkey(made, key.get());
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    ok = ok && extension && X509_add_ext(made, extension.get(), -1);
  }
  if (!ok || X509_sign(made, issuer_key != nullptr ? issuer_key : key.get(), EVP_sha256()) == 0) {
    return Internal("OpenSSL cannot make a certificate for {}: {}", subject,
                    ERR_error_string(ERR_peek_last_error(), nullptr));
  }
  return KeyPair{ToPem([&](BIO* out) { PEM_write_bio_X509(out, made); }), ToPem([&](BIO* out) {
                   PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
                 })};
}

bool IsIpAddress(const std::string& name) {
  ASN1_OCTET_STRING* address = a2i_IPADDRESS(name.c_str());
  const bool parses = address != nullptr;
  ASN1_OCTET_STRING_free(address);
  return parses;
}

}  // namespace

absl::StatusOr<KeyPair> MakeAuthority(int days) {
  return Issue(fmt::format("Weft cluster {:016x}", RandomBits()), days, nullptr, nullptr,
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign,cRLSign"},
                {NID_subject_key_identifier, "hash"}});
}

absl::StatusOr<KeyPair> MakeNode(const KeyPair& authority, std::span<const std::string> names,
                                 int days) {
  const Owned<X509> issuer = openssl::NextCertificate(openssl::Reader(authority.certificate));
  const Owned<EVP_PKEY> issuer_key = openssl::NextKey(openssl::Reader(authority.key));
  if (!issuer || !issuer_key || X509_check_private_key(issuer.get(), issuer_key.get()) != 1) {
    return InvalidArgument("the CA's certificate and key are not a pair in PEM");
  }
  std::string all = fmt::format("DNS:{},DNS:localhost,IP:127.0.0.1,IP:::1", kNodeName);
  for (const std::string& name : names) all += (IsIpAddress(name) ? ",IP:" : ",DNS:") + name;
  return Issue(names.front().substr(0, ub_common_name), days, issuer.get(), issuer_key.get(),
               {{NID_basic_constraints, "critical,CA:FALSE"},
                {NID_key_usage, "critical,digitalSignature"},
                {NID_ext_key_usage, "serverAuth,clientAuth"},
                {NID_subject_key_identifier, "hash"},
                {NID_authority_key_identifier, "keyid"},
                {NID_subject_alt_name, all}});
}

}  // namespace weft
