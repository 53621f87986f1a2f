#include "parallel/mpi/mpi_calls.h"

#include <climits>
#include <stdexcept>
#include <string>

#include "base/error.h"

namespace lockstep {
namespace {

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error("MPI failed: " + text.substr(0, length));
}

int mpi_count(size_t bytes) {
  if (bytes > INT_MAX) throw std::runtime_error("a message between ranks is longer than 2 GiB");
  return static_cast<int>(bytes);
}

}  // namespace

MpiCalls::MpiCalls() {
  // MPI starts once in a process's life, and aborts it at a second try.
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) {
    fail("MPI has already been started in this process. Make one Ranks, and leave MPI to it.");
  }
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  if (provided < MPI_THREAD_SERIALIZED) {
    fail("this MPI library does not allow calls from several threads. Use a build that does.");
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
}

void MpiCalls::finalize() {
  const std::lock_guard lock(mutex_);
  MPI_Finalize();
}

MPI_Request MpiCalls::send(std::span<const std::byte> bytes, int peer, int tag) {
  const std::lock_guard lock(mutex_);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Isend(bytes.data(), mpi_count(bytes.size()), MPI_BYTE, peer, tag, MPI_COMM_WORLD,
                      &request));
  return request;
}

MPI_Request MpiCalls::receive(std::span<std::byte> bytes, int peer, int tag) {
  const std::lock_guard lock(mutex_);
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Irecv(bytes.data(), mpi_count(bytes.size()), MPI_BYTE, peer, tag, MPI_COMM_WORLD,
                      &request));
  return request;
}

bool MpiCalls::test(std::span<MPI_Request> requests) {
  const std::lock_guard lock(mutex_);
  int done = 0;
  if (statuses_.size() < requests.size()) statuses_.resize(requests.size());
  const int code =
      MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, statuses_.data());
  // That code says only that the cause is in one of the statuses.
  for (size_t i = 0; code == MPI_ERR_IN_STATUS && i < requests.size(); ++i) {
    if (statuses_[i].MPI_ERROR != MPI_ERR_PENDING) check_mpi(statuses_[i].MPI_ERROR);
  }
  check_mpi(code);
  return done != 0;
}

}  // namespace lockstep
