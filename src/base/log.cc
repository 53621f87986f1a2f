#include "base/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace lockstep {
namespace {

std::shared_ptr<spdlog::logger> find_logger() {
  if (auto registered = spdlog::get("lockstep")) return registered;
  auto logger = spdlog::stderr_logger_mt("lockstep");
  logger->set_pattern("%v");
  return logger;
}

}  // namespace

void write_log(bool warning, std::string_view line) {
  static const std::shared_ptr<spdlog::logger> logger = find_logger();
  if (warning) {
    logger->warn("warning: {}", line);
  } else {
    logger->info("{}", line);
  }
}

}  // namespace lockstep
