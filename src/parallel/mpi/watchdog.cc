#include "parallel/mpi/watchdog.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int kHeartbeatTag = 1;
constexpr std::byte kAlive{0};
constexpr std::byte kLeaving{1};
constexpr std::chrono::milliseconds kLookInterval{20};
constexpr double kBeatSeconds = 0.5;
constexpr double kSilenceSeconds = 5;
constexpr std::chrono::milliseconds kGraceTime{800};

}  // namespace

Watchdog::Watchdog(MpiCalls& mpi, const std::vector<int>& processes) : mpi_(mpi) {
  for (int rank = 0; rank < mpi.ranks(); ++rank) {
    if ((rank == 0) != (mpi.rank() == 0)) peers_.push_back({rank, processes[rank]});
  }
  thread_ = std::thread([this] { watch(); });
}

Watchdog::~Watchdog() {
  leaving_ = true;
  thread_.join();
}

void Watchdog::report_loss(const std::string& reason) {
  std::call_once(first_loss_, [&] {
    reason_ = reason;
    lost_ = true;
  });
}

void Watchdog::throw_if_lost() const {
  if (lost_) throw std::runtime_error(reason_);
}

bool Watchdog::tend(Peer& peer) {
  while (!peer.has_left) {
    if (peer.receiving == MPI_REQUEST_NULL)
      peer.receiving = mpi_.receive({&peer.received, 1}, peer.rank, kHeartbeatTag);
    if (!mpi_.test({&peer.receiving, 1})) break;
    peer.since_heard = {};
    peer.has_left = peer.received == kLeaving;
  }
  const bool can_send = mpi_.test({&peer.sending, 1});
  if (peer.has_left && peer.sent == kLeaving) return can_send;
  if (can_send && peer.sent != kLeaving && (leaving_ || peer.since_sent.seconds() > kBeatSeconds)) {
    peer.sent = leaving_ ? kLeaving : kAlive;
    peer.sending = mpi_.send({&peer.sent, 1}, peer.rank, kHeartbeatTag);
    peer.since_sent = {};
  }

  if (peer.has_left) return false;
  if (peer.process != 0 && ::kill(peer.process, 0) != 0 && errno == ESRCH) {
    report_loss(fmt::format("rank {} was lost: its process has ended", peer.rank));
  } else if (peer.since_heard.seconds() > kSilenceSeconds) {
    report_loss(fmt::format("rank {} was lost: it has been silent for {} seconds", peer.rank,
                            kSilenceSeconds));
  }
  return false;
}

void Watchdog::watch() {
  // Signals are for the program's own threads.
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (Stopwatch since_look; !lost_;) {
    // This process was suspended, so the silence says nothing about the others.
    if (std::exchange(since_look, {}).seconds() > kSilenceSeconds / 2) {
      for (Peer& peer : peers_) peer.since_heard = {};
    }
    bool parted = true;
    try {
      for (Peer& peer : peers_) parted = tend(peer) && parted;
      if (parted && leaving_) return;
    } catch (const std::exception& error) {
      report_loss(error.what());
    }
    std::this_thread::sleep_for(kLookInterval);
  }
  std::fprintf(stderr, "error: rank %d is stopping, because %s. Restart all ranks.\n", mpi_.rank(),
               reason_.c_str());
  std::this_thread::sleep_for(kGraceTime);
  std::_Exit(1);
}

}  // namespace lockstep
