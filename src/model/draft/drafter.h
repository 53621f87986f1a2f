#pragma once

#include <span>

#include "backend/operations.h"
#include "checkpoint/config.h"

namespace lockstep {

// One chunk of the trunk's plan, after its drafts have been judged.
struct DraftJob {
  std::span<const int32_t> tokens;  // the sequence so far, with the token just sampled
  int computed = 0;                 // how many of them the trunk has taken in
  int depth = 0;                    // drafts wanted; with any, `tokens` has computed + 1
};

// Turns a drafter's logits into its next draft. `jobs[i]` owns `logits[i]`, and tokens[i] is to be
// its draft number `index`.
class DraftSampler {
 public:
  virtual void sample(int index, std::span<const int32_t> jobs, Rows<const float> logits,
                      std::span<int32_t> tokens) = 0;

 protected:
  ~DraftSampler() = default;
};

// Guesses the tokens that follow. All its state is in the cache pages, by position, and a page
// depends on no token after it; so it is shared, restored and rolled back with the trunk's.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Sees the streams at each layer of the trunk: after it in V4, and before it in V4.1.
  virtual void note_layer(const Batch& batch, int layer) = 0;
  // What it has noted and wants gathered with the streams, if anything.
  virtual Buffer notes() const = 0;
  // Sees its notes and, in V4, the trunk's last streams, once they have been gathered.
  virtual void note_end(const Batch& batch) = 0;
  // Takes in what the step accepted, and drafts. Overwrites the trunk's streams and logits.
  virtual void draft(const StepPlan& trunk, std::span<const DraftJob> jobs,
                     DraftSampler& sampler) = 0;
};

// For drafts of up to `depth` tokens: the rows that a drafter may need for each sequence beyond the
// step's own, and the window positions that it may write past them.
int drafter_lookahead(const Config& config, int depth);

}  // namespace lockstep
