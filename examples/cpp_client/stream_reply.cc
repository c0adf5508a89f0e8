// usage: stream_reply HOST:PORT PROMPT

#include <iostream>

#include "weft/client.h"

int main(int argc, char** argv) {
  const absl::StatusOr<weft::Address> server = weft::Address::Parse(argc == 3 ? argv[1] : "");
  if (!server.ok()) {
    std::cerr << "usage: stream_reply HOST:PORT PROMPT\n";
    return 2;
  }
  weft::v1::GenerateRequest request;
  request.set_text(argv[2]);
  request.set_max_tokens(32);
  request.mutable_sampling()->set_temperature(0);
  const absl::Status status = weft::Client(*server).GenerateStream(
      request, [](const auto& part) { std::cout << part.choices(0).text() << std::flush; });
  std::cout << '\n';
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
