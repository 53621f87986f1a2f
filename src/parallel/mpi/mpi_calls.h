#pragma once

#include <mpi.h>

#include <mutex>
#include <span>
#include <vector>

namespace lockstep {

// MPI's calls that never block, under one lock. That is all that two threads need from it.
class MpiCalls {
 public:
  MpiCalls();
  MpiCalls(const MpiCalls&) = delete;
  MpiCalls& operator=(const MpiCalls&) = delete;

  // On the thread that made this. Every rank must have completed all its requests.
  void finalize();

  int rank() const { return rank_; }
  int ranks() const { return ranks_; }

  // These three throw std::runtime_error if MPI reports a failure.
  MPI_Request send(std::span<const std::byte> bytes, int peer, int tag);
  MPI_Request receive(std::span<std::byte> bytes, int peer, int tag);
  // Whether all have completed; they are then null.
  bool test(std::span<MPI_Request> requests);

 private:
  std::mutex mutex_;
  std::vector<MPI_Status> statuses_;
  int rank_ = 0;
  int ranks_ = 1;
};

}  // namespace lockstep
