// How GGUF spells numbers and strings, and the constants that reader and writer share.
//
// A file is: magic, version (32 bits), tensor count and key count (64 bits each), the key-value
// pairs, the tensor table, padding to the alignment, and the tensors, each aligned.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace weft::gguf {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr int64_t kDefaultAlignment = 32;

template <typename T>
T LoadNumber(const char* bytes) {
  T number;
  std::memcpy(&number, bytes, sizeof(number));
  return number;
}

template <typename T>
void AppendNumber(std::type_identity_t<T> number, std::string& out) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

inline void AppendString(std::string_view text, std::string& out) {
  AppendNumber<uint64_t>(text.size(), out);
  out.append(text);
}

}  // namespace weft::gguf
