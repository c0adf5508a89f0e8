#include "base/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/units.h"
#include "fmt/core.h"

namespace weft {
namespace {

constexpr std::chrono::milliseconds kQuietStart{700};
constexpr std::chrono::milliseconds kBarInterval{100};
constexpr std::chrono::milliseconds kLineInterval{5000};
constexpr size_t kFewestCells = 8;
constexpr size_t kMostCells = 30;
constexpr size_t kColumnsAroundBar = 44;  // Its brackets and the widest figures.

size_t TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Shortens the bar and then the label to fit, because a line that wraps cannot be redrawn.
std::string BarLine(std::string label, double fraction, const std::string& figures) {
  const size_t columns = TerminalColumns() - 1;
  const size_t spare = columns - std::min(columns, label.size() + kColumnsAroundBar);
  const size_t cells = std::clamp(spare, kFewestCells, kMostCells);
  const std::string filled(static_cast<size_t>(fraction * static_cast<double>(cells)), '=');
  const std::string tail = fmt::format(" [{:{}}] {}", filled, cells, figures);
  label.resize(std::min(label.size(), columns - std::min(columns, tail.size())));
  return "\r" + (label + tail).substr(0, columns) + "\x1b[K";
}

}  // namespace

Progress::Progress(std::string label, int64_t total, Unit unit)
    : label_(std::move(label)),
      total_(total),
      unit_(unit),
      terminal_(isatty(STDERR_FILENO) == 1),
      next_show_(Clock::now() + kQuietStart) {}

Progress::~Progress() {
  if (!shown_) return;
  if (*shown_ != done_) Show(Clock::now());
  if (terminal_) std::fputc('\n', stderr);
}

void Progress::Update(int64_t done) {
  const Clock::time_point now = Clock::now();
  if (!first_update_ || done < done_) {
    first_update_ = now;
    first_ = done;
  }
  done_ = done;
  if (now >= next_show_) Show(now);
}

std::string Progress::Figures(Clock::time_point now) const {
  const double seconds = std::chrono::duration<double>(now - *first_update_).count();
  const double rate = (done_ - first_) / std::max(seconds, 1e-3);
  if (unit_ == Unit::kBytes) {
    return fmt::format("{}, {}/s", FormatBytes(total_), FormatBytes(static_cast<int64_t>(rate)));
  }
  if (rate == 0) return std::to_string(total_);
  const auto left = static_cast<int64_t>((total_ - done_) / rate);
  return fmt::format("{}, {:.{}f}/s, {}:{:02}:{:02} left", total_, rate, rate < 10 ? 2 : 0,
                     left / 3600, left / 60 % 60, left % 60);
}

void Progress::Show(Clock::time_point now) {
  const double fraction =
      total_ > 0 ? std::clamp(static_cast<double>(done_) / total_, 0.0, 1.0) : 1;
  const std::string figures =
      fmt::format("{}% of {}", static_cast<int>(100 * fraction), Figures(now));
  const std::string line =
      terminal_ ? BarLine(label_, fraction, figures) : fmt::format("{}: {}\n", label_, figures);
  std::fputs(line.c_str(), stderr);
  shown_ = done_;
  // The longer it has taken, the fewer lines a log needs.
  next_show_ =
      now + (terminal_ ? kBarInterval
                       : std::max<Clock::duration>(kLineInterval, (now - *first_update_) / 50));
}

}  // namespace weft
