// Log lines, on standard error. This header keeps spdlog's out of every other file.
#pragma once

#include <string_view>
#include <utility>

#include "fmt/core.h"

namespace weft {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Every later line carries `process_name`, and lines below `level` are dropped.
void ConfigureLog(std::string_view process_name, LogLevel level);

LogLevel CurrentLogLevel();
std::string_view Name(LogLevel level);

void WriteLog(LogLevel level, std::string_view line);

template <LogLevel kLevel>
struct LogWriter {
  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    WriteLog(kLevel, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr LogWriter<LogLevel::kDebug> LogDebug;
inline constexpr LogWriter<LogLevel::kInfo> LogInfo;
inline constexpr LogWriter<LogLevel::kWarning> LogWarning;
inline constexpr LogWriter<LogLevel::kError> LogError;

}  // namespace weft
