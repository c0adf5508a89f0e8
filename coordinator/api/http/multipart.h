#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft::http {

// Reads multipart/form-data (RFC 7578) as it arrives, holding little more than it was last given.
class FormReader {
 public:
  struct Part {
    int index = -1;
    std::string name;
    std::string filename;
  };
  // It gets each part's bytes in order, and at least once.
  using Take = std::function<absl::Status(const Part&, std::string_view bytes)>;

  static absl::StatusOr<FormReader> Create(const std::string& content_type);

  absl::Status Read(std::string_view bytes, const Take& take);
  // Whether the form was whole.
  absl::Status Finish() const;

 private:
  enum class Place { kContents, kHeader, kEnd };

  explicit FormReader(std::string delimiter) : delimiter_(std::move(delimiter)) {}

  // Both return whether they got to the end of their place.
  absl::StatusOr<bool> ReadContents(const Take& take);
  absl::StatusOr<bool> ReadHeader();

  std::string delimiter_;
  std::string unread_ = "\r\n";  // The first delimiter may lack this.
  Place place_ = Place::kContents;
  Part part_;
};

}  // namespace weft::http
