// OpenSSL's objects, owned.
#pragma once

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string_view>

namespace weft::openssl {

struct Free {
  void operator()(BIO* object) const { BIO_free(object); }
  void operator()(EVP_PKEY* object) const { EVP_PKEY_free(object); }
  void operator()(X509* object) const { X509_free(object); }
  void operator()(X509_EXTENSION* object) const { X509_EXTENSION_free(object); }
  void operator()(X509_STORE* object) const { X509_STORE_free(object); }
  void operator()(X509_STORE_CTX* object) const { X509_STORE_CTX_free(object); }
};

template <typename T>
using Owned = std::unique_ptr<T, Free>;

inline Owned<BIO> Reader(std::string_view text) {
  return Owned<BIO>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Both give null if there is none. The empty password keeps OpenSSL from prompting for one.
inline Owned<X509> NextCertificate(const Owned<BIO>& pem) {
  return Owned<X509>(PEM_read_bio_X509(pem.get(), nullptr, nullptr, const_cast<char*>("")));
}
inline Owned<EVP_PKEY> NextKey(const Owned<BIO>& pem) {
  return Owned<EVP_PKEY>(
      PEM_read_bio_PrivateKey(pem.get(), nullptr, nullptr, const_cast<char*>("")));
}

}  // namespace weft::openssl
