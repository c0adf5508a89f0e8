#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"

namespace weft {

// Text up to a marker, without the white space just before that. It holds back whatever may yet
// turn out to be either. Markers have no white space in them.
class Passage {
 public:
  Passage(std::vector<std::string_view> markers, bool trims_start)
      : markers_(std::move(markers)), trims_start_(trims_start) {}

  // Appends to `text` what is now certain. Returns whether a marker is complete.
  bool Push(char byte, std::string& text) {
    marker_ += byte;
    const auto may_follow = [&](std::string_view marker) { return marker.starts_with(marker_); };
    while (!marker_.empty() && std::ranges::none_of(markers_, may_follow)) {
      Release(marker_.front(), text);
      marker_.erase(0, 1);
    }
    return std::ranges::count(markers_, marker_) > 0;
  }

  // For a passage that goes on to the end of the reply after all.
  void IgnoreMarkers() { markers_.clear(); }

  bool has_text() const { return has_text_; }
  bool is_blank() const { return !has_text_ && marker_.empty(); }
  // As much of one as has come.
  const std::string& marker() const { return marker_; }
  std::string held() const { return space_ + marker_; }

 private:
  void Release(char byte, std::string& text) {
    const bool is_space = absl::ascii_isspace(byte);
    if (is_space && trims_start_ && !has_text_) return;
    space_ += byte;
    if (!is_space || markers_.empty()) text += std::exchange(space_, "");
    has_text_ |= !is_space;
  }

  std::vector<std::string_view> markers_;
  bool trims_start_;
  bool has_text_ = false;
  std::string space_;
  std::string marker_;
};

}  // namespace weft
