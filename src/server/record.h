#pragma once

#include <optional>
#include <string>

#include "lockstep/request.h"

namespace lockstep {

// What became of one request. It holds nothing of the body.
struct Record {
  std::string method{};
  std::string path{};
  std::string route = "other";  // from a fixed set, so that it can label a metric
  int status = 200;             // of an error, even if a stream had begun
  std::string error_code{};
  double seconds = 0;
  std::optional<Usage> usage{};
  Finish finish = Finish::kNone;
};

// One line of printable ASCII.
std::string log_line(const Record& record);

}  // namespace lockstep
