#pragma once

// Ranks made of threads, so that a whole run needs no MPI.

#include <condition_variable>
#include <cstring>
#include <future>
#include <mutex>
#include <stdexcept>

#include "parallel/rank_group.h"

namespace lockstep::testing {

// What the ranks share. A send ends only once it has been received, as MPI's may, so an order of
// calls that could block there blocks here.
struct Switchboard {
  explicit Switchboard(int ranks) : posted(ranks, std::vector<std::span<const std::byte>>(ranks)) {}

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::vector<std::span<const std::byte>>> posted;  // [sender][receiver]
  std::string loss;
};

class ThreadGroup final : public RankGroup {
 public:
  ThreadGroup(Switchboard& board, const Place& place) : board_(board), place_(place) {}

  Place place() const override { return place_; }

  void exchange(std::span<const std::span<const std::byte>> to,
                std::span<const std::span<std::byte>> from, Wait /*wait*/) override {
    if (before_exchange) before_exchange();
    std::vector<std::span<std::byte>> awaited(from.begin(), from.end());
    std::unique_lock lock(board_.mutex);
    board_.posted[place_.rank].assign(to.begin(), to.end());
    board_.changed.notify_all();
    const auto ended = [&] { return !board_.loss.empty() || take_mail(awaited); };
    if (!board_.changed.wait_for(lock, std::chrono::minutes(2), ended))
      lose("the ranks are waiting for each other");
    if (!board_.loss.empty()) throw std::runtime_error(board_.loss);
  }

  void abandon(const std::string& reason) override {
    const std::lock_guard lock(board_.mutex);
    lose(reason);
  }

  std::function<void()> before_exchange;

 private:
  void lose(const std::string& reason) {
    if (board_.loss.empty()) board_.loss = reason;
    board_.changed.notify_all();
  }

  // Returns whether the exchange is over.
  bool take_mail(std::span<std::span<std::byte>> awaited) {
    bool complete = true;
    for (int peer = 0; peer < place_.ranks; ++peer) {
      std::span<const std::byte>& mail = board_.posted[peer][place_.rank];
      if (!awaited[peer].empty() && !mail.empty()) {
        if (mail.size() != awaited[peer].size()) {
          lose("a message has another size than its receiver expects");
          return true;
        }
        std::memcpy(awaited[peer].data(), mail.data(), mail.size());
        mail = awaited[peer] = {};
        board_.changed.notify_all();
      }
      complete = complete && awaited[peer].empty() && board_.posted[place_.rank][peer].empty();
    }
    return complete;
  }

  Switchboard& board_;
  Place place_;
};

// Runs `body` on every rank, and rethrows the lowest rank's exception.
inline void run_ranks(int ranks, const std::function<void(ThreadGroup&)>& body) {
  Switchboard board(ranks);
  std::vector<std::future<void>> ends;
  ends.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    ends.push_back(std::async(std::launch::async, [&, rank] {
      ThreadGroup group(board, {rank, ranks});
      try {
        body(group);
      } catch (...) {
        group.abandon("a rank left without telling the others");
        throw;
      }
    }));
  }
  for (std::future<void>& end : ends) end.get();
}

}  // namespace lockstep::testing
