#include "coordinator/api/grpc_services.h"

#include <variant>

#include "base/host.h"
#include "base/mailbox.h"
#include "base/status.h"
#include "coordinator/api/grpc_calls.h"
#include "coordinator/api/grpc_jobs.h"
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

// How soon a caller who has gone is noticed while no tokens come.
constexpr Duration kCallerCheckInterval = std::chrono::milliseconds(50);

// Each call has a thread of its own, so `send` may block without holding up any other. Unless it
// `streams`, the reply is sent as one part, and that thread is not woken for each token.
absl::Status Serve(const ApiContext& api, const v1::GenerateRequest& request,
                   const grpc::ServerContext& context, bool streams,
                   const std::function<void(v1::GenerateResponse)>& send) {
  const absl::StatusOr<Gate::Pass> pass = api.gate.Enter(1);
  if (!pass.ok()) {
    api.metrics.CountRequest(pass.status());
    return pass.status();
  }
  using Event = std::variant<v1::GenerateResponse, absl::Status>;
  const auto events = std::make_shared<Mailbox<Event>>();
  const auto push = [events](Event event) { events->Push(std::move(event)); };
  Generator::Listener listener = {.on_queued = [] {}, .on_part = push, .on_end = push};
  if (!streams) {
    const auto whole = std::make_shared<v1::GenerateResponse>();
    listener.on_part = [whole](v1::GenerateResponse part) { AppendPart(std::move(part), *whole); };
    listener.on_end = [whole, push](const absl::Status& status) {
      push(std::move(*whole));
      push(status);
    };
  }
  std::stop_source gone;
  api.generator.Start(request, gone.get_token(), std::move(listener));
  while (!context.IsCancelled()) {
    std::optional<Event> event = *events->Pop(Clock::now() + kCallerCheckInterval);
    if (!event) continue;
    if (const auto* end = std::get_if<absl::Status>(&*event)) return *end;
    send(std::get<v1::GenerateResponse>(*std::move(event)));
  }
  gone.request_stop();
  return Cancelled("the caller has gone");
}

absl::StatusOr<v1::TokenizeResponse> TokensOf(const ServedModel& model,
                                              const v1::TokenizeRequest& request) {
  const EncodeOptions options = {.add_bos = !request.no_bos(),
                                 .parse_special = request.parse_special()};
  WEFT_ASSIGN_OR_RETURN(const std::vector<Token> ids,
                        request.has_chat() ? model.EncodeChat(request.chat())
                                           : model.EncodeText(request.text(), options));
  v1::TokenizeResponse response;
  response.mutable_ids()->Add(ids.begin(), ids.end());
  return response;
}

class InferenceService final : public v1::Inference::StreamedService {
 public:
  explicit InferenceService(const ApiContext& api) : api_(api) {}

  grpc::Status StreamedGenerate(
      grpc::ServerContext* context,
      UnaryCall<v1::GenerateRequest, v1::GenerateResponse>* call) override {
    return Answer(Admit(*context), *call,
                  [&](const auto& request) -> absl::StatusOr<v1::GenerateResponse> {
                    v1::GenerateResponse whole;
                    WEFT_RETURN_IF_ERROR(
                        Serve(api_, request, *context, /*streams=*/false,
                              [&](v1::GenerateResponse reply) { whole = std::move(reply); }));
                    return whole;
                  });
  }

  grpc::Status StreamedGenerateStream(
      grpc::ServerContext* context,
      StreamingCall<v1::GenerateRequest, v1::GenerateResponse>* call) override {
    return AnswerInParts(Admit(*context), *call, [&](const auto& request) {
      return Serve(api_, request, *context, /*streams=*/true,
                   [&](const v1::GenerateResponse& part) { call->Write(part); });
    });
  }

  grpc::Status StreamedTokenize(
      grpc::ServerContext* context,
      UnaryCall<v1::TokenizeRequest, v1::TokenizeResponse>* call) override {
    return Answer(Admit(*context), *call,
                  [&](const auto& request) { return TokensOf(api_.model, request); });
  }

  grpc::Status StreamedGetModel(grpc::ServerContext* context,
                                UnaryCall<v1::GetModelRequest, v1::Model>* call) override {
    return Answer(Admit(*context), *call, [&](const auto&) {
      v1::Model model = api_.model.description();
      model.set_context_tokens(api_.engine.Status().context_tokens());
      return model;
    });
  }

 private:
  absl::Status Admit(const grpc::ServerContext& context) const {
    return api_.access.AdmitClient(CallerOf(context));
  }

  const ApiContext api_;
};

class ClusterService final : public v1::Cluster::StreamedService {
 public:
  explicit ClusterService(const ApiContext& api) : api_(api) {}

  grpc::Status StreamedGetStatus(
      grpc::ServerContext* context,
      UnaryCall<v1::GetStatusRequest, v1::ClusterStatus>* call) override {
    return Answer(api_.access.AdmitClient(CallerOf(*context)), *call,
                  [&](const auto&) { return api_.engine.Status(); });
  }

  grpc::Status StreamedDrainWorker(
      grpc::ServerContext* context,
      UnaryCall<v1::DrainWorkerRequest, v1::DrainWorkerResponse>* call) override {
    return Answer(
        api_.access.AdmitOperator(CallerOf(*context)), *call,
        [&](const auto& request) -> absl::StatusOr<v1::DrainWorkerResponse> {
          WEFT_RETURN_IF_ERROR(api_.engine.DrainWorker(request.worker(), request.force()));
          return v1::DrainWorkerResponse();
        });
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
  explicit ControlService(const ApiContext& api)
      : access_(api.access), engine_(api.engine), timeline_(api.timeline) {}

  grpc::Status Attach(grpc::ServerContext* context,
                      grpc::ServerReaderWriter<internal::CoordinatorMessage,
                                               internal::WorkerMessage>* stream) override {
    if (const absl::Status refusal = access_.AdmitWorker(CallerOf(*context)); !refusal.ok()) {
      return ToGrpc(refusal);
    }
    internal::WorkerMessage first;
    if (!stream->Read(&first) || !first.has_hello()) {
      return ToGrpc(InvalidArgument("a worker's first message must be its hello"));
    }
    const auto channel = std::make_shared<PumpChannel>();
    const auto attachment = channel->pump.Attach(*context);
    const Incarnation incarnation = engine_.WorkerJoined(first.hello(), channel);
    Timeline::Track track;
    if (timeline_ != nullptr) {
      track = timeline_->AddTrack(first.hello().name(), first.hello().boot_id() == BootId());
    }
    channel->pump.Run(*stream, [&](internal::WorkerMessage message) {
      if (timeline_ != nullptr && message.has_spans())
        return timeline_->Write(track, message.spans());
      engine_.WorkerSaid(incarnation, std::move(message));
    });
    engine_.WorkerLeft(incarnation);
    return grpc::Status::OK;
  }

 private:
  const Access& access_;
  Engine& engine_;
  Timeline* timeline_;
};

class TensorsService final : public internal::Tensors::StreamedService {
 public:
  explicit TensorsService(const ApiContext& api)
      : access_(api.access), weights_(api.model.weights()) {}

  grpc::Status StreamedGetHeader(
      grpc::ServerContext* context,
      UnaryCall<internal::HeaderRequest, internal::ModelHeader>* call) override {
    return Answer(access_.AdmitWorker(CallerOf(*context)), *call,
                  [&](const auto& request) -> absl::StatusOr<internal::ModelHeader> {
                    internal::ModelHeader header;
                    WEFT_RETURN_IF_ERROR(weights_.Describe(request, header));
                    return header;
                  });
  }

  grpc::Status StreamedFetch(
      grpc::ServerContext* context,
      StreamingCall<internal::FetchRequest, internal::Piece>* call) override {
    return AnswerInParts(access_.AdmitWorker(CallerOf(*context)), *call, [&](const auto& request) {
      return weights_.Fetch(request,
                            [&](const internal::Piece& piece) { return call->Write(piece); });
    });
  }

 private:
  const Access& access_;
  const ServedWeights& weights_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeGrpcServices(const ApiContext& api) {
  std::vector<std::unique_ptr<grpc::Service>> services;
  services.push_back(std::make_unique<InferenceService>(api));
  services.push_back(MakeJobsService(api));
  services.push_back(std::make_unique<ClusterService>(api));
  services.push_back(std::make_unique<ControlService>(api));
  services.push_back(std::make_unique<TensorsService>(api));
  services.push_back(MakeRelayService(api.access));
  return services;
}

}  // namespace weft
