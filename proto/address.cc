#include "proto/address.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace weft {
namespace {

// Connecting a UDP socket makes the kernel choose a route and a source address.
absl::StatusOr<std::string> SourceAddress(const addrinfo& peer) {
  const int probe = socket(peer.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return ErrnoError("cannot open a socket");
  const absl::Cleanup close_probe = [&] { close(probe); };
  sockaddr_storage storage{};
  auto* local = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  char host[NI_MAXHOST];
  if (connect(probe, peer.ai_addr, peer.ai_addrlen) != 0 || getsockname(probe, local, &size) != 0 ||
      getnameinfo(local, size, host, sizeof host, nullptr, 0, NI_NUMERICHOST) != 0) {
    return ErrnoError("no route");
  }
  return host;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  uint16_t port = 0;
  const char* const end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data() + (colon + 1), end, port);
  if (colon == std::string_view::npos || read.ec != std::errc() || read.ptr != end ||
      host.empty() || host.find_first_of(bracketed ? "/ " : ":/ ") != std::string_view::npos) {
    return InvalidArgument("\"{}\" is not an address such as 127.0.0.1:7070 or [::1]:7070", text);
  }
  return Address{std::string(host), port};
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<std::string> LocalHostToward(const Address& peer) {
  const addrinfo hints = {.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(peer.host.c_str(), std::to_string(peer.port).c_str(), &hints, &found)) {
    return Unavailable("cannot resolve {}: {}", peer.host, gai_strerror(error));
  }
  const absl::Cleanup free_found = [&] { freeaddrinfo(found); };
  absl::StatusOr<std::string> host;
  for (const addrinfo* entry = found; entry != nullptr && !host.ok(); entry = entry->ai_next) {
    host = SourceAddress(*entry);
  }
  return host;
}

}  // namespace weft
