#include "tools/weft/kept_plan.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/atomic_file.h"
#include "base/log.h"
#include "base/status.h"
#include "coordinator/cluster/membership.h"
#include "proto/json.h"
#include "tools/weft/models/resolve.h"
#include "tools/weft/plan_file.h"

namespace weft {
namespace {

// A default name has a process id in it, so a plan file's "hostH/N" takes its place.
void NameByRank(v1::ClusterStatus& status) {
  std::vector<v1::Worker*> ranked;
  for (v1::Worker& worker : *status.mutable_workers()) ranked.push_back(&worker);
  std::ranges::stable_sort(ranked, {}, [](const v1::Worker* worker) {
    return RankOfWorker(worker->host(), worker->name());
  });
  for (size_t i = 0; i < ranked.size(); ++i) ranked[i]->set_name(fmt::format("host0/{}", i));
}

}  // namespace

KeptPlan::KeptPlan(const CoordinatorOptions& options) {
  const PlacementOptions& placement = options.cluster.placement;
  const absl::StatusOr<std::string> cache = CacheFolder();
  if (!cache.ok() || placement.has_plan()) return;
  std::error_code ignored;
  const std::string key =
      fmt::format("{} {} {} {}", std::filesystem::canonical(options.model.path, ignored).string(),
                  options.cluster.expected_workers, static_cast<int>(placement.split),
                  static_cast<int>(placement.host_experts));
  path_ = fmt::format("{}/plans/{:016x}.json", *cache, XXH3_64bits(key.data(), key.size()));
}

std::vector<PlannedWorker> KeptPlan::Read() const {
  return ReadPlanFile(path_).value_or(std::vector<PlannedWorker>());
}

void KeptPlan::Update(const v1::ClusterStatus& status) {
  if (path_.empty() || status.epoch() != 1 ||
      std::ranges::none_of(status.workers(), &v1::Worker::fetched_bytes)) {
    return;
  }
  v1::ClusterStatus plan;
  for (const v1::Worker& worker : status.workers()) {
    if (worker.layers() + worker.experts() > 0) *plan.add_workers() = worker;
  }
  NameByRank(plan);
  const std::filesystem::path path = std::exchange(path_, "");
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  if (const absl::Status kept = WriteFileAtomically(path, FormatJson(plan)); !kept.ok()) {
    LogWarning("a restart may fetch weights again: {}", Message(kept));
  }
}

}  // namespace weft
