#include "tools/weft/cluster_flags.h"

#include "base/host.h"
#include "base/units.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/plan_file.h"

namespace weft {
namespace {

absl::StatusOr<Split> ParseSplit(const std::string& text) {
  return ParseChoice<Split>(text, {{"auto", Split::kAuto},
                                   {"layers", Split::kLayers},
                                   {"experts", Split::kExperts},
                                   {"both", Split::kBoth}});
}

absl::StatusOr<HostExperts> ParseHostExperts(const std::string& text) {
  return ParseChoice<HostExperts>(
      text,
      {{"cpu", HostExperts::kCpu}, {"gpu", HostExperts::kGpu}, {"fastest", HostExperts::kFastest}});
}

absl::StatusOr<KvType> ParseKvType(const std::string& text) {
  return ParseChoice<KvType>(
      text, {{"f16", KvType::kF16}, {"q8_0", KvType::kQ8_0}, {"q4_0", KvType::kQ4_0}});
}

absl::StatusOr<internal::Transport> ParseLink(const std::string& text) {
  return ParseChoice<internal::Transport>(text, {{"auto", internal::TRANSPORT_NCCL_OR_GRPC},
                                                 {"grpc", internal::TRANSPORT_GRPC},
                                                 {"nccl", internal::TRANSPORT_NCCL}});
}

absl::StatusOr<std::string> ReadChatTemplate(const std::string& path) {
  // It would pass for Jinja, and make every prompt nonsense.
  if (path.ends_with(".json")) {
    return InvalidArgument("{} is JSON: save its chat_template in a file of its own", path);
  }
  WEFT_ASSIGN_OR_RETURN(std::string text, ReadInput(path));
  if (text.empty()) return InvalidArgument("{} is empty", path);
  return text;
}

void DeclareServing(ClusterFlags& cluster, Flags& flags) {
  CoordinatorOptions& options = cluster.coordinator;
  flags.Group("Serving");
  flags.Parsed("--http", "HOST:PORT", options.http, Address::Parse,
               "For OpenAI's API, metrics and the status page (default for `serve`: "
               "127.0.0.1:8080, or a free port if --grpc picks one)");
  flags.Path("--state-dir", "DIR", options.state_folder, "Where batch jobs are kept");
  flags.Count(
      "--max-queue", options.max_queued, 1, 1 << 20,
      fmt::format("Most requests that wait for their turn (default: {})", options.max_queued));
  flags.Parsed("--drain-timeout", "SECONDS", cluster.drain_timeout, ParseSeconds,
               fmt::format("How long open requests may go on after SIGTERM (default: {})",
                           ToSeconds(cluster.drain_timeout)));
}

}  // namespace

void ClusterFlags::DeclarePlacement(Flags& flags) {
  PlacementOptions& placement = coordinator.cluster.placement;
  RopeOverride& rope = coordinator.model.rope;
  flags.Group("Model");
  flags.Text("-m,--model", "MODEL", model, kModelHelp);
  flags.Add("--rope-scaling", "TYPE", "none, linear or yarn, in place of the file's",
            [&](const std::string& name) {
              rope.scaling = name;
              return RopeScalingFromName(name).status();
            });
  flags.Setter<double>(
      "--rope-scale", 1, 1e4, [&](double factor) { rope.factor = factor; },
      "How many times to stretch the context");
  flags.Count("--yarn-orig-ctx", rope.original_context, 1, kMostTokens,
              "The context before stretching");

  flags.Group("Placement");
  flags.Setter<int>(
      "--ctx", 2, kMostTokens,
      [&](int tokens) { placement.context_tokens = rope.context = tokens; },
      "Most tokens in a request (default: the model's, or what fits)");
  flags.Count("--kv-tokens", placement.kv_tokens, 2, kMostTokens,
              "Tokens in the KV pool (default: --ctx, and more if it fits)");
  flags.Parsed("--kv-type", "TYPE", coordinator.model.kv_type, ParseKvType,
               "Of the cache: f16 (default), q8_0 or q4_0");
  flags.Parsed("--split", "HOW", placement.split, ParseSplit,
               "layers, experts, both, or auto for the fastest (default)");
  flags.Parsed("--host-experts", "WHERE", placement.host_experts, ParseHostExperts,
               "What runs the experts that a GPU keeps in host memory: cpu (default), gpu, or "
               "fastest, which is not exact");
  flags.Parsed("--plan", "FILE", placement.plan, ReadPlanFile,
               "Each worker's layers and experts, as `weft plan --json` writes them");
  flags.Add("--link", "KIND", "Between GPUs: nccl, grpc, or auto for NCCL if it works (default)",
            [&](const std::string& text) {
              WEFT_ASSIGN_OR_RETURN(coordinator.cluster.links.gpu_transport, ParseLink(text));
              placement.nccl = coordinator.cluster.links.gpu_transport != internal::TRANSPORT_GRPC;
              return absl::OkStatus();
            });
  flags.Count("--step-tokens", placement.step_tokens, 1, 65536,
              "Most tokens in a step (default: 64 on CPUs, 256 on GPUs, twice that on one, "
              "and up to four times that with experts)");
  flags.Count("--steps-in-flight", placement.steps_in_flight, 1, kMostWorkers,
              "Default: two for each stage, four if it has expert workers, and one more");
  flags.Count(
      "--max-sequences", placement.max_sequences, 1, 65536,
      fmt::format("Most samples and beams running at once (default: {})", placement.max_sequences));
}

void ClusterFlags::Declare(Flags& flags) {
  if (serves) DeclareServing(*this, flags);
  DeclarePlacement(flags);
  ClusterOptions& cluster = coordinator.cluster;
  flags.Group("Model");
  flags.Parsed("--chat-template", "FILE", coordinator.model.chat_template, ReadChatTemplate,
               "A Jinja template, in place of the model's");
  flags.Add("--no-mul-mat-q", "",
            "Decode the weights first; on a GPU this uses cuBLAS and is not exact",
            [&](const std::string&) {
              cluster.mul_mat_q = false;
              return absl::OkStatus();
            });

  flags.Group("Speculative decoding");
  flags.Count("--draft-tokens", coordinator.draft_tokens, 0, kPageTokens - 1,
              fmt::format("Most tokens to guess ahead; 0 turns it off (default: {})",
                          coordinator.draft_tokens));
  flags.Text("--draft", "MODEL", draft_model,
             "A small model of the same family, which guesses where the text does not repeat");
  flags.Text("--draft-device", "DEVICE", draft_device,
             "Where that runs, on the coordinator's host: cpu (default) or cuda:N");

  flags.Group("Cluster");
  local_workers.Declare(flags);
  flags.Count("--expect-workers", cluster.expected_workers, 0, kMostWorkers,
              "Other workers to wait for at the first start");
  flags.Parsed("--grpc", "HOST:PORT", coordinator.grpc, Address::Parse,
               fmt::format("For clients and workers; port 0 picks a free one (default: {})",
                           coordinator.grpc.ToString()));
  flags.Path("--address-file", "FILE", address_file,
             "Where to write the addresses, as JSON, once listening");
  flags.Path("--trace", "FILE", coordinator.trace_file,
             "Where to write a timeline of every process, for ui.perfetto.dev");
  flags.Add("--no-relay", "",
            "Fail if a worker cannot reach the next, instead of relaying that link",
            [&](const std::string&) {
              cluster.links.may_relay = false;
              return absl::OkStatus();
            });

  flags.Group("Failures");
  flags.Parsed("--lease", "SECONDS", cluster.lease, ParseDeadline,
               fmt::format("A worker this silent is lost (default: {})", ToSeconds(cluster.lease)));
  flags.Parsed("--step-timeout", "SECONDS", cluster.step_timeout, ParseDeadline,
               fmt::format("So is one this slow with a step (default: {})",
                           ToSeconds(cluster.step_timeout)));
  flags.Parsed("--grace", "SECONDS", cluster.grace, ParseSeconds,
               fmt::format("How long requests wait if the workers that are left cannot hold the "
                           "model (default: {})",
                           ToSeconds(cluster.grace)));
  flags.Parsed("--exit-after", "SECONDS", cluster.exit_after, ParseDeadline,
               "If they cannot for this long, every process exits with an error");

  security.DeclareCertificates(flags);
  security.DeclareApiKeys(flags);
  security.DeclareInsecure(flags);
}

absl::StatusOr<std::string> ClusterFlags::ResolvedModel() const {
  if (model.empty()) return InvalidArgument("give a model with -m");
  return ResolveModel(model, AvailableCores());
}

}  // namespace weft
