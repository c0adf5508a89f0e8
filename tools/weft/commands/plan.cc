#include "proto/json.h"
#include "tools/weft/cluster_flags.h"
#include "tools/weft/command.h"
#include "tools/weft/device_list.h"
#include "tools/weft/io.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/report.h"

namespace weft {
namespace {

void DescribeDevice(const Capacity& device, v1::Worker& worker) {
  worker.set_name(device.name);
  worker.set_host(device.host);
  worker.set_device(device.processor.gpu ? "cuda" : "cpu");
  worker.set_threads(device.processor.threads);
  worker.set_memory_bytes(device.memory_bytes);
  worker.set_host_memory_bytes(device.host_memory_bytes);
  worker.set_multiply_adds_per_second(device.speed.multiply_adds_per_second);
  worker.set_bytes_per_second(device.speed.bytes_per_second);
}

class PlanCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    flags
        .Parsed("--devices", "LIST", devices_, ParseDeviceList,
                "Such as 2xcuda:24GiB/cpu:64GiB, where / separates hosts. Each may add :threads=N, "
                ":host=SIZE for a GPU's experts, and its speeds as :gmacs=X and :gbytes=X")
        .required = true;
    flags.Count("--threads", threads_, 1, kMostThreads,
                "For each device that states none (default: 1)");
    flags.Switch("--json", json_, "Print JSON, which --plan reads");
    flags_.DeclarePlacement(flags);
  }

  absl::Status Run() override {
    if (flags_.model.empty()) return InvalidArgument("give a model with -m");
    WEFT_ASSIGN_OR_RETURN(ModelSpec spec,
                          ReadSpecOnly(flags_.model, flags_.coordinator.model.rope));
    spec.SetKvType(flags_.coordinator.model.kv_type);
    for (Capacity& device : devices_) {
      if (device.processor.threads == 0) device.processor.threads = threads_;
    }
    WEFT_ASSIGN_OR_RETURN(const Placement placement,
                          PlanPlacement(spec, devices_, flags_.coordinator.cluster.placement));
    v1::ClusterStatus plan;
    for (const Shard& shard : placement.shards) {
      DescribeDevice(devices_[shard.worker], *plan.add_workers());
    }
    placement.Describe(plan);
    Print(json_ ? FormatJson(plan) : FormatPlacement(plan));
    return absl::OkStatus();
  }

 private:
  ClusterFlags flags_;
  std::vector<Capacity> devices_;
  int threads_ = 1;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakePlanCommand() { return std::make_unique<PlanCommand>(); }

}  // namespace weft
