#pragma once

#include <vector>

#include "server/allowance.h"
#include "server/footprint.h"

namespace lockstep {

// Claims the memory of one job's reply: at once what is sure to come, and the rest as it does. A
// reply's limit is no guide, since most end long before it. Throws NoRoom.
class ReplyMemory {
 public:
  ReplyMemory(const Engine& engine, const Job& job, Account& account);

  // Before anything runs: expect() for each request in turn, then reserve().
  void expect(const Sampling& sampling, uint64_t prompt_length);
  void reserve();
  // The output has come from the engine. Its choice is numbered within the job.
  void arrived(const Output& output);
  // It has gone to the writer.
  void left(const Output& output);

 private:
  void update();

  const Engine& engine_;
  const JsonCost json_;
  const bool keeps_outputs_;
  const bool keeps_json_;  // of all choices, and not just one
  const bool stream_;
  bool scored_ = false;
  uint64_t repeats_ = 1;  // of a prompt, in the JSON that is written at once

  uint64_t prompt_scores_ = 0;
  uint64_t prompt_json_ = 0;  // the largest
  uint64_t sure_outputs_ = 0;
  uint64_t sure_json_ = 0;
  uint64_t outputs_ = 0;
  uint64_t outputs_json_ = 0;
  std::vector<uint64_t> choice_json_;

  uint64_t foreseen_ = 0;
  Claim at_start_;
  Claim growth_;
};

}  // namespace lockstep
