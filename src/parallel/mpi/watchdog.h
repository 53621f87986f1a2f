#pragma once

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "base/stopwatch.h"
#include "parallel/mpi/mpi_calls.h"

namespace lockstep {

// Notices a lost rank, which MPI does not: a receive from one just never completes. Rank 0 and each
// other rank send each other heartbeats, and on one host they also watch each other's processes.
class Watchdog {
 public:
  // `processes` holds each rank's process id if that means anything here, and 0 if not.
  Watchdog(MpiCalls& mpi, const std::vector<int>& processes);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  // Takes leave of the peers. If a rank is lost, it ends the process instead.
  ~Watchdog();

  // The process ends a moment after the first call, which leaves time to fail running requests.
  void report_loss(const std::string& reason);
  void throw_if_lost() const;

 private:
  struct Peer {
    int rank = 0;
    int process = 0;
    std::byte sent{};
    std::byte received{};
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Request receiving = MPI_REQUEST_NULL;
    Stopwatch since_sent{};
    Stopwatch since_heard{};
    bool has_left = false;
  };

  void watch();
  // Returns whether both sides have taken their leave.
  bool tend(Peer& peer);

  MpiCalls& mpi_;
  std::vector<Peer> peers_;
  std::atomic<bool> leaving_ = false;
  std::once_flag first_loss_;
  std::string reason_;
  std::atomic<bool> lost_ = false;
  std::thread thread_;
};

}  // namespace lockstep
