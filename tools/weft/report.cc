#include "tools/weft/report.h"

#include <algorithm>
#include <functional>

#include "base/units.h"
#include "fmt/core.h"

namespace weft {
namespace {

std::string FormatSize(uint64_t bytes) { return FormatBytes(static_cast<int64_t>(bytes)); }

std::string FormatRate(double rate) { return fmt::format("{:.{}f}", rate, rate < 100 ? 1 : 0); }

// An expert worker's are its owner's, in brackets.
std::string FormatLayers(const v1::Worker& worker) {
  const uint32_t first = worker.first_layer();
  if (worker.layers() > 0) return fmt::format("{}-{}", first, first + worker.layers() - 1);
  if (worker.experts() == 0) return worker.spare() ? "spare" : "none";
  return fmt::format("({}-{})", first, first + worker.expert_shares_size() - 1);
}

std::string FormatExperts(const v1::Worker& worker) {
  if (worker.experts() == 0) return "0";
  uint32_t least = worker.experts();
  uint32_t most = 0;
  for (const v1::ExpertShare& share : worker.expert_shares()) {
    least = std::min(least, share.count());
    most = std::max(most, share.count());
  }
  return fmt::format("{} ({}{} a layer)", worker.experts(), least,
                     most > least ? fmt::format("-{}", most) : "");
}

std::string FormatHost(const v1::Worker& worker) {
  uint32_t experts = 0;
  for (const v1::ExpertShare& share : worker.expert_shares()) experts += share.on_host();
  if (experts == 0) return "";
  return fmt::format("{} experts, {} of {}", experts, FormatSize(worker.host_bytes()),
                     FormatSize(worker.host_memory_bytes()));
}

std::string FormatStageRates(const v1::Worker& worker) {
  if (!worker.has_prediction()) return "";
  return fmt::format("{} / {}", FormatRate(worker.prediction().prefill()),
                     FormatRate(worker.prediction().decode()));
}

// A running cluster's speeds were measured, and a plan's were stated.
std::string SourceOfSpeeds(const v1::ClusterStatus& status) {
  int known = 0;
  int assumed = 0;
  for (const v1::Worker& worker : status.workers()) {
    if (worker.layers() + worker.experts() == 0) continue;
    for (const double speed : {worker.multiply_adds_per_second(), worker.bytes_per_second()}) {
      ++(speed > 0 ? known : assumed);
    }
  }
  if (known == 0) return "assumed";
  return fmt::format("{}{}", status.epoch() > 0 ? "measured" : "stated",
                     assumed > 0 ? " and assumed" : "");
}

struct Column {
  const char* heading;
  std::function<std::string(const v1::Worker&)> cell;
};

}  // namespace

std::string FormatTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) table += fmt::format("{:<{}}", row[i], widths[i]);
    table.erase(table.find_last_not_of(' ') + 1) += '\n';
  }
  return table;
}

std::string FormatPlacement(const v1::ClusterStatus& status) {
  using Worker = v1::Worker;
  const auto size = [](uint64_t (Worker::*field)() const) {
    return [field](const Worker& worker) { return FormatSize((worker.*field)()); };
  };
  const auto any = [&](const auto& test) { return std::ranges::any_of(status.workers(), test); };
  std::vector<Column> columns = {
      {"worker", &Worker::name}, {"device", &Worker::device}, {"layers", FormatLayers}};
  if (any(&Worker::experts)) columns.push_back({"experts", FormatExperts});
  columns.insert(columns.end(), {{"weights", size(&Worker::weight_bytes)},
                                 {"cache", size(&Worker::cache_bytes)},
                                 {"scratch", size(&Worker::scratch_bytes)},
                                 {"budget", size(&Worker::memory_bytes)}});
  if (any(&Worker::host_bytes)) columns.push_back({"on the host", FormatHost});
  if (any(&Worker::stage)) columns.push_back({"stage's tokens/s", FormatStageRates});
  if (any([](const Worker& worker) { return !worker.link().empty(); })) {
    columns.push_back({"link", &Worker::link});
  }

  std::vector<std::vector<std::string>> rows(1 + status.workers_size());
  for (const Column& column : columns) {
    rows[0].emplace_back(column.heading);
    for (int i = 0; i < status.workers_size(); ++i)
      rows[1 + i].push_back(column.cell(status.workers(i)));
  }
  if (status.context_tokens() == 0) return FormatTable(rows);
  return fmt::format(
      "{}context: {} tokens for a request, {} for all\n"
      "predicted tokens/s: {} for a prompt / {} for one reply, from {} speeds\n",
      FormatTable(rows), status.context_tokens(), status.load().kv_tokens(),
      FormatRate(status.prediction().prefill()), FormatRate(status.prediction().decode()),
      SourceOfSpeeds(status));
}

}  // namespace weft
