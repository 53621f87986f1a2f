#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "lockstep/engine.h"
#include "server/record.h"

namespace lockstep {

// Counts finished requests, and writes Prometheus text. Any thread may call it.
class Metrics {
 public:
  void count(const Record& record);
  std::string text(const Statistics& engine, std::string_view prefix = "lockstep_") const;

 private:
  class Histogram {
   public:
    void observe(double seconds);
    void write(std::string_view name, std::string_view help, std::string& out) const;

   private:
    // A prefill on a CPU may take an hour.
    static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1,  0.25,  0.5,   1.0,   2.5,
                                           5.0,  10.0,  30.0, 60.0, 120.0, 300.0, 900.0, 3600.0};
    std::array<uint64_t, kBounds.size()> at_most_{};
    uint64_t count_ = 0;
    double sum_ = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, int>, uint64_t> requests_;  // by route and status
  std::map<std::string_view, uint64_t> successes_;            // by the reason for finishing
  Histogram queue_time_;
  Histogram prefill_time_;
  Histogram decode_time_;
  Histogram first_token_;
  Histogram token_time_;
  Histogram latency_;
};

}  // namespace lockstep
