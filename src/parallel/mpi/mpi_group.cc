#include "parallel/mpi/mpi_group.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/system_limits.h"
#include "base/topology.h"
#include "parallel/mpi/watchdog.h"

namespace lockstep {
namespace {

constexpr int kDataTag = 0;

// A wait spins at first, and sleeps in ever longer naps after that. Within a step it spins for
// long, since a sleeping rank does not move its messages either.
class Backoff {
 public:
  explicit Backoff(RankGroup::Wait wait)
      : spin_seconds_(wait == RankGroup::Wait::kIdle ? 5e-3 : 0.5) {}

  void pause() const {
    constexpr double kLongestNap = 5e-3;
    const double late = waiting_.seconds() - spin_seconds_;
    if (late < 0) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(kLongestNap, late / 64)));
    }
  }

 private:
  double spin_seconds_;
  Stopwatch waiting_;
};

class MpiGroup final : public RankGroup {
 public:
  MpiGroup() : place_{mpi_.rank(), mpi_.ranks()} {
    const std::vector<std::string> hosts = all_gather(host_identity());
    place_.ranks_on_host = static_cast<int>(std::ranges::count(hosts, hosts[place_.rank]));
    share_cores(hosts[place_.rank]);
    watchdog_.emplace(mpi_, visible_processes(hosts[place_.rank]));
  }

  ~MpiGroup() override {
    watchdog_.reset();
    mpi_.finalize();
  }

  Place place() const override { return place_; }

  void exchange(std::span<const std::span<const std::byte>> to,
                std::span<const std::span<std::byte>> from, Wait wait) override {
    if (watchdog_) watchdog_->throw_if_lost();
    requests_.clear();
    try {
      for (int peer = 0; peer < place_.ranks; ++peer) {
        if (!from[peer].empty()) requests_.push_back(mpi_.receive(from[peer], peer, kDataTag));
        if (!to[peer].empty()) requests_.push_back(mpi_.send(to[peer], peer, kDataTag));
      }
      for (const Backoff backoff(wait); !mpi_.test(requests_); backoff.pause()) {
        if (watchdog_) watchdog_->throw_if_lost();
      }
    } catch (const std::exception& error) {
      abandon(error.what());
      throw;
    }
  }

  void abandon(const std::string& reason) override {
    if (watchdog_) watchdog_->report_loss(reason);
  }

 private:
  // If the launcher has bound the ranks to different cores, each keeps its own.
  void share_cores(std::string cores) {
    for (const int cpu : cpus_of_thread(topology(), 0, 1)) cores += fmt::format(" {}", cpu);
    const std::vector<std::string> all = all_gather(cores);
    confine_to_share(static_cast<int>(std::count(all.begin(), all.begin() + place_.rank, cores)),
                     static_cast<int>(std::ranges::count(all, cores)));
  }

  // Process ids mean the same only within one host's one namespace.
  std::vector<int> visible_processes(const std::string& host) {
    std::error_code unknown;
    const std::string own =
        host + std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string();
    const std::vector<std::string> namespaces = all_gather(own);
    const std::vector<std::string> ids = all_gather(std::to_string(::getpid()));
    std::vector<int> processes(place_.ranks);
    for (int rank = 0; rank < place_.ranks; ++rank) {
      if (!unknown && namespaces[rank] == own) processes[rank] = std::stoi(ids[rank]);
    }
    return processes;
  }

  MpiCalls mpi_;
  Place place_;
  std::vector<MPI_Request> requests_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

bool built_with_mpi() { return true; }

void require_mpi() {}

std::unique_ptr<RankGroup> join_mpi_group() { return std::make_unique<MpiGroup>(); }

}  // namespace lockstep
