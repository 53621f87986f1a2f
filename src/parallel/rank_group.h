#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

// One rank's place among the ranks.
struct Place {
  int rank = 0;
  int ranks = 1;
  int ranks_on_host = 1;

  bool leads() const { return rank == 0; }
};

// Ranks that move bytes between them. They never add anything: that would leave the order of a sum
// to the transport. One thread at a time may use a group.
class RankGroup {
 public:
  // How long a wait may last. An idle rank sleeps between its looks.
  enum class Wait { kBrief, kIdle };

  virtual ~RankGroup() = default;

  virtual Place place() const = 0;

  // Sends to[r] to each rank r and fills from[r] from it. The sizes must match the peer's, and an
  // empty span is no message. Throws std::runtime_error, and not Error, once a rank is lost.
  virtual void exchange(std::span<const std::span<const std::byte>> to,
                        std::span<const std::span<std::byte>> from, Wait wait) = 0;

  // Says that this rank has fallen out of step with the others, which ends them all.
  virtual void abandon(const std::string& reason) = 0;

  // The collectives below are made of exchanges. Every rank calls them in the same order.

  // From rank 0.
  void broadcast(std::span<std::byte> bytes, Wait wait = Wait::kBrief);
  std::vector<std::string> all_gather(const std::string& own);
  // Runs `action`. If it throws on any rank, all throw an Error with the lowest such rank's
  // message.
  void together(const std::function<void()>& action);
  // Throws an Error on every rank unless all pass the same value.
  void require_same(const std::string& what, const std::string& value, const std::string& fix);

 private:
  std::vector<std::span<const std::byte>> to_;
  std::vector<std::span<std::byte>> from_;
};

}  // namespace lockstep
