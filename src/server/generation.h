#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <vector>

#include "server/http/exchange.h"
#include "server/protocol.h"
#include "server/reply_memory.h"

namespace lockstep {

// The requests of one job, as one stream of outputs. They run together and are read in turn. No
// method waits.
class Generation {
 public:
  // Takes the job's requests. Throws Error or NoRoom, and then none of them runs. The exchange
  // is woken whenever there is more to collect.
  Generation(Engine& engine, Job& job, HttpExchange& exchange);

  std::span<const int32_t> first_prompt() const { return parts_.front().stream.prompt(); }
  int choices() const { return static_cast<int>(usage_.size()); }
  bool done() const { return unfinished_ == 0; }
  // Takes over the engine's new outputs, read or not, so that they are counted. Throws NoRoom.
  void collect();
  // Empty if the next one has not been collected.
  std::optional<Output> next();
  // Drops all outputs. Call it until done(); the engine has then let go, and the usage is final.
  void cancel();

  // A prompt counts once, however many choices it has. Times are those of the first start, the
  // first token and the last end.
  const Usage& total() const { return total_; }
  // Of the last choice to end.
  Finish finish() const { return finish_; }

 private:
  struct Part {
    Stream stream;
    std::shared_ptr<std::atomic<int>> uncollected;
    int first_choice;
    int unfinished;
    std::list<Output> outputs{};
  };

  static const Output* collect_one(Part& part);
  Output take(Part& part);
  void count(const Output& output, bool counts_prompt);

  Claim in_engine_;
  ReplyMemory memory_;
  const bool whole_calls_;
  const bool hides_reasoning_;
  std::vector<Part> parts_;
  size_t current_ = 0;
  std::vector<Usage> usage_;  // by choice
  int unfinished_ = 0;
  Usage total_;
  Finish finish_ = Finish::kNone;
};

}  // namespace lockstep
