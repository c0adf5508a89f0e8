#pragma once

#include <span>
#include <string_view>

namespace weft::http {

struct PageFile {
  std::string_view path;
  std::string_view type;
  std::string_view contents;
};

// The status page, from the folder page/.
std::span<const PageFile> PageFiles();

}  // namespace weft::http
