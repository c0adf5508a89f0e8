#include "client/client.h"

#include "base/status.h"
#include "proto/rpc.h"
#include "weft/v1/cluster.grpc.pb.h"
#include "weft/v1/inference.grpc.pb.h"
#include "weft/v1/jobs.grpc.pb.h"

namespace weft {
namespace {

v1::JobRequest RequestFor(const std::string& id) {
  v1::JobRequest request;
  request.set_id(id);
  return request;
}

}  // namespace

struct Client::Connection {
  // Runs `call` with a context that has the options.
  template <typename Function>
  absl::Status Call(const CallOptions& options, Function call) const {
    grpc::ClientContext context;
    if (options.timeout) context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
    if (!api_key.empty()) context.AddMetadata("authorization", "Bearer " + api_key);
    const std::stop_callback cancel(options.stop, [&] { context.TryCancel(); });
    const absl::Status status = FromGrpc(call(&context));
    const bool connected = channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY;
    if (connected) return status;
    if (absl::IsUnavailable(status)) WEFT_RETURN_IF_ERROR(DiagnoseTls(server));
    return Annotate(status, "server " + server.address.ToString());
  }

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Unary(Stub& stub,
                                 grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                              Response*),
                                 const Request& request, const CallOptions& options) const {
    Response response;
    WEFT_RETURN_IF_ERROR(Call(options, [&](grpc::ClientContext* context) {
      return (stub.*method)(context, request, &response);
    }));
    return response;
  }

  Remote server;
  std::string api_key;
  std::shared_ptr<grpc::Channel> channel = OpenChannel(server);
  v1::Inference::Stub inference{channel};
  v1::Cluster::Stub cluster{channel};
  v1::Jobs::Stub jobs{channel};
};

Client::Client(const Address& server, const ClientCredentials& credentials)
    : connection_(new Connection{{server, credentials.tls}, credentials.api_key}) {}
Client::~Client() = default;

absl::StatusOr<v1::GenerateResponse> Client::Generate(const v1::GenerateRequest& request,
                                                      const CallOptions& options) const {
  return connection_->Unary(connection_->inference, &v1::Inference::Stub::Generate, request,
                            options);
}

absl::Status Client::GenerateStream(const v1::GenerateRequest& request,
                                    const std::function<void(const v1::GenerateResponse&)>& on_part,
                                    const CallOptions& options) const {
  return connection_->Call(options, [&](grpc::ClientContext* context) {
    const auto reader = connection_->inference.GenerateStream(context, request);
    for (v1::GenerateResponse part; reader->Read(&part);) on_part(part);
    return reader->Finish();
  });
}

absl::StatusOr<v1::TokenizeResponse> Client::Tokenize(const v1::TokenizeRequest& request,
                                                      const CallOptions& options) const {
  return connection_->Unary(connection_->inference, &v1::Inference::Stub::Tokenize, request,
                            options);
}

absl::StatusOr<v1::Model> Client::GetModel(const CallOptions& options) const {
  return connection_->Unary(connection_->inference, &v1::Inference::Stub::GetModel, {}, options);
}

absl::StatusOr<v1::ClusterStatus> Client::GetStatus(const CallOptions& options) const {
  return connection_->Unary(connection_->cluster, &v1::Cluster::Stub::GetStatus, {}, options);
}

absl::Status Client::DrainWorker(const v1::DrainWorkerRequest& request,
                                 const CallOptions& options) const {
  return connection_->Unary(connection_->cluster, &v1::Cluster::Stub::DrainWorker, request, options)
      .status();
}

absl::StatusOr<v1::Job> Client::SubmitJob(v1::SubmitJobRequest first,
                                          const std::function<absl::StatusOr<std::string>()>& read,
                                          const CallOptions& options) const {
  v1::Job job;
  absl::StatusOr<std::string> bytes = "";
  const absl::Status status = connection_->Call(options, [&](grpc::ClientContext* context) {
    const auto writer = connection_->jobs.SubmitJob(context, &job);
    for (v1::SubmitJobRequest message = std::move(first);
         writer->Write(message) && !message.is_last();) {
      bytes = read();
      if (!bytes.ok()) break;
      message.Clear();
      message.set_is_last(bytes->empty());
      message.set_data(*std::move(bytes));
    }
    writer->WritesDone();
    return writer->Finish();
  });
  WEFT_RETURN_IF_ERROR(bytes.status());
  WEFT_RETURN_IF_ERROR(status);
  return job;
}

absl::StatusOr<v1::Job> Client::GetJob(const std::string& id, const CallOptions& options) const {
  return connection_->Unary(connection_->jobs, &v1::Jobs::Stub::GetJob, RequestFor(id), options);
}

absl::Status Client::WatchJob(const std::string& id,
                              const std::function<void(const v1::Job&)>& on_change,
                              const CallOptions& options) const {
  return connection_->Call(options, [&](grpc::ClientContext* context) {
    const auto reader = connection_->jobs.WatchJob(context, RequestFor(id));
    for (v1::Job job; reader->Read(&job);) on_change(job);
    return reader->Finish();
  });
}

absl::Status Client::ReadResults(const v1::ReadResultsRequest& request,
                                 const std::function<absl::Status(const v1::Results&)>& on_page,
                                 const CallOptions& options) const {
  absl::Status taken;
  const absl::Status status = connection_->Call(options, [&](grpc::ClientContext* context) {
    const auto reader = connection_->jobs.ReadResults(context, request);
    for (v1::Results page; reader->Read(&page);) {
      if (taken.ok()) taken = on_page(page);
      if (!taken.ok()) context->TryCancel();
    }
    return reader->Finish();
  });
  return taken.ok() ? status : taken;
}

absl::StatusOr<v1::Job> Client::CancelJob(const std::string& id, const CallOptions& options) const {
  return connection_->Unary(connection_->jobs, &v1::Jobs::Stub::CancelJob, RequestFor(id), options);
}

absl::StatusOr<v1::JobList> Client::ListJobs(const v1::ListJobsRequest& request,
                                             const CallOptions& options) const {
  return connection_->Unary(connection_->jobs, &v1::Jobs::Stub::ListJobs, request, options);
}

absl::Status Client::DeleteJob(const std::string& id, const CallOptions& options) const {
  return connection_->Unary(connection_->jobs, &v1::Jobs::Stub::DeleteJob, RequestFor(id), options)
      .status();
}

}  // namespace weft
