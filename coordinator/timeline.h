#pragma once

#include <cstdint>
#include <fstream>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "weft/internal/control.pb.h"

namespace weft {

// A file of every process's spans on the coordinator's clock, in the Trace Event Format that
// Perfetto opens. It can be opened while it is being written, or after a crash. Thread-safe.
class Timeline {
 public:
  struct Track {
    int id = 0;
    bool shares_clock = false;
    std::optional<double> offset;  // In nanoseconds, from its clock to this process's.
  };

  static absl::StatusOr<std::unique_ptr<Timeline>> Create(const std::string& path);
  ~Timeline();

  Track AddTrack(const std::string& name, bool shares_clock);
  // Call it as soon as they arrive.
  void Write(Track& track, const internal::Spans& spans);
  void WriteOwnSpans();

 private:
  explicit Timeline(const std::string& path) : path_(path), file_(path) {}

  void Append(const std::string& events);

  const std::string path_;
  const Time origin_ = Clock::now();
  Track own_;
  std::mutex mutex_;  // Guards those below.
  std::ofstream file_;
  int tracks_ = 0;
};

}  // namespace weft
