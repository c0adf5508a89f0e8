weft_library(weft_hub
  SOURCES
    download.cc
    file_lock.cc
    http.cc
    hub.cc
    listing.cc
    manifest.cc
    reference.cc
    selection.cc
  PUBLIC weft_base
  PRIVATE weft_checkpoint absl::cleanup absl::strings CURL::libcurl OpenSSL::Crypto)
