#include "base/log.h"

#include <memory>
#include <string>

#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace weft {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

}  // namespace

void ConfigureLog(std::string_view process_name, LogLevel level) {
  auto logger = std::make_shared<spdlog::logger>(
      std::string(process_name), std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger->set_pattern("%T.%e %^%L%$ %n: %v");
  logger->set_level(ToSpdlog(level));
  spdlog::set_default_logger(std::move(logger));
}

void WriteLog(LogLevel level, std::string_view line) {
  spdlog::default_logger_raw()->log(ToSpdlog(level),
                                    spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace weft
