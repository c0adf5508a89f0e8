// gRPC would parse a request before any handler could refuse its caller, and a parsed message can
// take sixty times its bytes. So the services are the "streamed" kind, and answer through these.
#pragma once

#include "base/status.h"
#include "grpcpp/support/sync_stream.h"
#include "proto/rpc.h"

namespace weft {

template <typename Request, typename Response>
using UnaryCall = grpc::ServerUnaryStreamer<Request, Response>;
template <typename Request, typename Response>
using StreamingCall = grpc::ServerSplitStreamer<Request, Response>;

// `serve` takes the request, writes to the call, and returns a status.
template <template <typename, typename> typename Call, typename Request, typename Response,
          typename Serve>
grpc::Status AnswerInParts(const absl::Status& admitted, Call<Request, Response>& call,
                           Serve serve) {
  if (!admitted.ok()) return ToGrpc(admitted);
  Request request;
  if (!call.Read(&request)) return ToGrpc(InvalidArgument("the request cannot be parsed"));
  return ToGrpc(serve(request));
}

// `serve` takes the request, and returns the response or an error.
template <typename Request, typename Response, typename Serve>
grpc::Status Answer(const absl::Status& admitted, UnaryCall<Request, Response>& call, Serve serve) {
  return AnswerInParts(admitted, call, [&](const Request& request) {
    const absl::StatusOr<Response> response = serve(request);
    if (response.ok()) call.WriteLast(*response, {});
    return response.status();
  });
}

}  // namespace weft
