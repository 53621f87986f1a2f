#include "engine/scheduler/cone_policy.h"

#include <algorithm>
#include <climits>

namespace lockstep {
namespace {

// Only the head of the line is looked at, so that a step costs the same however long it is.
constexpr size_t kMostWaitingSeen = 256;

int last_reusable_page_end(const Sequence& sequence) {
  return sequence.first_needed_logits() / kPageTokens * kPageTokens;
}

int next_target(const Sequence& sequence) {
  const auto next = sequence.restore_targets.upper_bound(sequence.computed);
  return next == sequence.restore_targets.end() ? INT_MAX : *next;
}

// The tokens that `other` could take from `sequence`. A key stands for all the tokens up to its
// page's end, so those that agree come first.
int shared_tokens(const Sequence& sequence, const Sequence& other) {
  const int most = std::min(last_reusable_page_end(sequence), last_reusable_page_end(other));
  const auto keys = std::span(sequence.hold.keys).first(most / kPageTokens);
  const auto agrees = [&](const Digest& key) { return key == other.hold.keys[&key - keys.data()]; };
  return static_cast<int>(std::ranges::partition_point(keys, agrees) - keys.begin()) * kPageTokens;
}

}  // namespace

int ConePolicy::start(Sequence& sequence) const {
  const PrefixCache::Match& match = sequence.hold.match;
  sequence.restore_targets.clear();
  if (targets_) sequence.restore_targets = {match.reused, last_reusable_page_end(sequence)};
  if (match.restored == match.reused) return match.restored;
  sequence.computed = match.restored;
  return match.restored > 0 ? match.restored : cone_.first_input(0, aim(sequence));
}

void ConePolicy::target_branches(Sequence& sequence,
                                 const std::deque<std::shared_ptr<Sequence>>& waiting) const {
  if (!targets_ || sequence.computed >= last_reusable_page_end(sequence)) return;
  const int reused = sequence.hold.match.reused;
  for (size_t i = 0; i < std::min(waiting.size(), kMostWaitingSeen); ++i) {
    const int end = shared_tokens(sequence, *waiting[i]);
    // It is too late for a cone that needs rows which have gone by without the upper layers.
    const int first_upper_row = cone_.first_input(cone_.last_source + 1, {end - 1, reused});
    if (end > reused && sequence.computed <= std::max(reused, first_upper_row))
      sequence.restore_targets.insert(end);
  }
}

Cone::Aim ConePolicy::aim(const Sequence& sequence) const {
  if (!cone_) return {};
  return {std::min(sequence.first_needed_logits(), next_target(sequence) - 1),
          sequence.hold.match.reused};
}

// The rows of a chunk that follow a target all run in full, so it ends there if the prompt will
// need another step anyway.
int ConePolicy::most_rows(const Sequence& sequence) const {
  const int target = next_target(sequence);
  return target < sequence.first_needed_logits() - max_rows_ ? target - sequence.computed : INT_MAX;
}

}  // namespace lockstep
