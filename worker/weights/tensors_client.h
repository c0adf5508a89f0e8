// The worker's end of weft.internal.Tensors. It makes connections of its own, so that weights never
// hold up a heartbeat.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "proto/tls.h"
#include "weft/internal/weights.pb.h"
#include "worker/weights/tensor_source.h"

namespace weft {

absl::StatusOr<internal::ModelHeader> FetchHeader(const Remote& coordinator, const std::string& key,
                                                  const std::stop_token& stop);

// The pieces that a request names, in order. From the first call of Next, the coordinator runs a
// bounded way ahead of the reader. If the connection breaks, the stream goes on over a new one. Not
// thread-safe.
class PieceStream {
 public:
  PieceStream(Remote coordinator, internal::FetchRequest request);
  ~PieceStream();

  // Call it once for each range. Data has been checked against its hash. It gives up after a
  // minute, or as soon as `fetched` returns an error.
  absl::Status Next(const LoadObserver& fetched, internal::Piece& piece);

 private:
  class Call;
  struct Connection;

  void AskAhead();
  absl::Status Check(const internal::Piece& piece) const;

  const Remote coordinator_;
  const internal::FetchRequest request_;
  int answered_ = 0;  // Of its ranges.
  std::unique_ptr<Connection> connection_;
};

}  // namespace weft
