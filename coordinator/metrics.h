#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "base/clock.h"
#include "weft/v1/cluster.pb.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// What Prometheus is told. Thread-safe.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void TimeFirstToken(Duration since_arrival);
  void TimeNextToken(Duration since_last);
  void CountRequest(const absl::Status& outcome);
  void CountTokens(const v1::Usage& usage);

  // In the text format, together with what the cluster's status says.
  std::string Render(const v1::ClusterStatus& status, bool ready) const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace weft
