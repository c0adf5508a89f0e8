#include "coordinator/api/grpc_services.h"

#include <variant>

#include "base/mailbox.h"
#include "base/status.h"
#include "coordinator/api/relay.h"
#include "coordinator/reply/parts.h"
#include "coordinator/served_weights.h"
#include "proto/rpc.h"
#include "proto/stream_pump.h"
#include "weft/internal/control.grpc.pb.h"
#include "weft/internal/weights.grpc.pb.h"
#include "weft/v1/cluster.grpc.pb.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

#define WEFT_REFUSE_UNLESS(admitted) \
  if (const absl::Status refusal = (admitted); !refusal.ok()) return ToGrpc(refusal)

// How soon a caller who has gone is noticed while no tokens come.
constexpr Duration kCallerCheckInterval = std::chrono::milliseconds(50);

// Each call has a thread of its own, so `send` may block without holding up any other.
absl::Status Serve(const ApiContext& api, const v1::GenerateRequest& request,
                   const grpc::ServerContext& context,
                   const std::function<void(v1::GenerateResponse)>& send) {
  WEFT_RETURN_IF_ERROR(api.access.AdmitClient(CallerOf(context)));
  const absl::StatusOr<Gate::Pass> pass = api.gate.Enter(1);
  if (!pass.ok()) {
    api.metrics.CountRequest(pass.status());
    return pass.status();
  }
  using Event = std::variant<v1::GenerateResponse, absl::Status>;
  const auto events = std::make_shared<Mailbox<Event>>();
  const auto push = [events](Event event) { events->Push(std::move(event)); };
  std::stop_source gone;
  api.generator.Start(request, gone.get_token(),
                      {.on_queued = [] {}, .on_part = push, .on_end = push});
  while (!context.IsCancelled()) {
    std::optional<Event> event = *events->Pop(Clock::now() + kCallerCheckInterval);
    if (!event) continue;
    if (const auto* end = std::get_if<absl::Status>(&*event)) return *end;
    send(std::get<v1::GenerateResponse>(*std::move(event)));
  }
  gone.request_stop();
  return Cancelled("the caller has gone");
}

class InferenceService final : public v1::Inference::Service {
 public:
  explicit InferenceService(const ApiContext& api) : api_(api) {}

  grpc::Status Generate(grpc::ServerContext* context, const v1::GenerateRequest* request,
                        v1::GenerateResponse* whole) override {
    return ToGrpc(Serve(api_, *request, *context,
                        [&](v1::GenerateResponse part) { AppendPart(std::move(part), *whole); }));
  }

  grpc::Status GenerateStream(grpc::ServerContext* context, const v1::GenerateRequest* request,
                              grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    return ToGrpc(Serve(api_, *request, *context,
                        [&](const v1::GenerateResponse& part) { writer->Write(part); }));
  }

  grpc::Status Tokenize(grpc::ServerContext* context, const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    WEFT_REFUSE_UNLESS(api_.access.AdmitClient(CallerOf(*context)));
    const absl::StatusOr<std::vector<Token>> ids =
        request->has_chat()
            ? api_.model.EncodeChat(request->chat())
            : api_.model.EncodeText(request->text(), {.add_bos = !request->no_bos(),
                                                      .parse_special = request->parse_special()});
    if (ids.ok()) response->mutable_ids()->Add(ids->begin(), ids->end());
    return ToGrpc(ids.status());
  }

  grpc::Status GetModel(grpc::ServerContext* context, const v1::GetModelRequest*,
                        v1::Model* model) override {
    WEFT_REFUSE_UNLESS(api_.access.AdmitClient(CallerOf(*context)));
    *model = api_.model.description();
    model->set_context_tokens(api_.engine.Status().context_tokens());
    return grpc::Status::OK;
  }

 private:
  const ApiContext api_;
};

class ClusterService final : public v1::Cluster::Service {
 public:
  explicit ClusterService(const ApiContext& api) : api_(api) {}

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::GetStatusRequest*,
                         v1::ClusterStatus* status) override {
    WEFT_REFUSE_UNLESS(api_.access.AdmitClient(CallerOf(*context)));
    *status = api_.engine.Status();
    return grpc::Status::OK;
  }

  grpc::Status DrainWorker(grpc::ServerContext* context, const v1::DrainWorkerRequest* request,
                           v1::DrainWorkerResponse*) override {
    WEFT_REFUSE_UNLESS(api_.access.AdmitOperator(CallerOf(*context)));
    return ToGrpc(api_.engine.DrainWorker(request->worker(), request->force()));
  }

 private:
  const ApiContext api_;
};

struct PumpChannel final : WorkerChannel {
  void Send(internal::CoordinatorMessage message) override { pump.Send(std::move(message)); }
  void Close() override { pump.Cancel(); }

  StreamPump<internal::CoordinatorMessage, internal::WorkerMessage> pump;
};

class ControlService final : public internal::Control::Service {
 public:
  explicit ControlService(const ApiContext& api) : access_(api.access), engine_(api.engine) {}

  grpc::Status Attach(grpc::ServerContext* context,
                      grpc::ServerReaderWriter<internal::CoordinatorMessage,
                                               internal::WorkerMessage>* stream) override {
    WEFT_REFUSE_UNLESS(access_.AdmitWorker(CallerOf(*context)));
    internal::WorkerMessage first;
    if (!stream->Read(&first) || !first.has_hello()) {
      return ToGrpc(InvalidArgument("a worker's first message must be its hello"));
    }
    const auto channel = std::make_shared<PumpChannel>();
    const auto attachment = channel->pump.Attach(*context);
    const Incarnation incarnation = engine_.WorkerJoined(first.hello(), channel);
    channel->pump.Run(*stream, [&](internal::WorkerMessage message) {
      engine_.WorkerSaid(incarnation, std::move(message));
    });
    engine_.WorkerLeft(incarnation);
    return grpc::Status::OK;
  }

 private:
  const Access& access_;
  Engine& engine_;
};

class TensorsService final : public internal::Tensors::Service {
 public:
  explicit TensorsService(const ApiContext& api)
      : access_(api.access), weights_(api.model.weights()) {}

  grpc::Status GetHeader(grpc::ServerContext* context, const internal::HeaderRequest* request,
                         internal::ModelHeader* header) override {
    WEFT_REFUSE_UNLESS(access_.AdmitWorker(CallerOf(*context)));
    return ToGrpc(weights_.Describe(*request, *header));
  }

  grpc::Status Fetch(grpc::ServerContext* context, const internal::FetchRequest* request,
                     grpc::ServerWriter<internal::Piece>* writer) override {
    WEFT_REFUSE_UNLESS(access_.AdmitWorker(CallerOf(*context)));
    return ToGrpc(weights_.Fetch(
        *request, [&](const internal::Piece& piece) { return writer->Write(piece); }));
  }

 private:
  const Access& access_;
  const ServedWeights& weights_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeGrpcServices(const ApiContext& api) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<InferenceService>(api));
  services.push_back(std::make_unique<ClusterService>(api));
  services.push_back(std::make_unique<ControlService>(api));
  services.push_back(std::make_unique<TensorsService>(api));
  services.push_back(MakeRelayService(api.access));
  return services;
}

}  // namespace weft
