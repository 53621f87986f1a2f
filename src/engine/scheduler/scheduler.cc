#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"

namespace lockstep {
namespace {

// While replies are running, prefill gets this share of a step, so that they keep moving.
constexpr int kPrefillShareDivisor = 4;

int pending(const Sequence& sequence) { return sequence.length - sequence.computed; }

bool has_ended(const std::shared_ptr<Sequence>& sequence) {
  return sequence->finish != Finish::kNone;
}

}  // namespace

Scheduler::Scheduler(const SchedulerConfig& config, PrefixCache::Disk disk)
    : config_(config),
      pools_(config.pools, config.pool_pages()),
      prefixes_(pools_, config.restore_points, config.cone, std::move(disk)),
      cones_(config.cone, config.prefix_caching && prefixes_.keeps_restore_points(),
             config.max_rows),
      items_(config.max_sequences) {}

void Scheduler::add(std::shared_ptr<Sequence> sequence) {
  if (config_.prefix_caching) PrefixCache::add_keys(sequence->hold, sequence->known());
  waiting_.push_back(std::move(sequence));
}

Step Scheduler::schedule(int draft_depth) {
  prefixes_.save_backlog();
  drop_cancelled();
  if (grow_running()) admit();
  for (const Handle& sequence : running_) cones_.target_branches(*sequence, waiting_);
  share_rows();
  // A draft that no step has a row for would be paid for and never verified.
  draft_depth = std::min(draft_depth, config_.max_rows - running());
  for (size_t i = 0; i < running_.size(); ++i) fill_item(*running_[i], items_[i], draft_depth);
  return {std::span(items_).first(running_.size()), draft_depth};
}

void Scheduler::drop_cancelled() {
  const auto drop_from = [&](auto& sequences) {
    for (const Handle& sequence : sequences) {
      if (sequence->cancelled()) end(sequence, Finish::kCancelled, "");
    }
    std::erase_if(sequences, has_ended);
  };
  drop_from(running_);
  drop_from(waiting_);
}

bool Scheduler::cover_history(Sequence& sequence, int end) {
  const int missing = ceil_div(end, kPageTokens) - sequence.tables[kHistoryPool].end();
  if (!prefixes_.make_room(missing)) return false;
  pools_.cover(sequence.tables, kHistoryPool, end);
  return true;
}

// Finds history pages for the running sequences. If there are none, the one that is loading gives
// way, and then the youngest, which is computed again later; the oldest always fits. Returns
// whether all could stay.
bool Scheduler::grow_running() {
  const size_t before = running_.size();
  for (size_t i = 0; i < running_.size();) {
    Sequence& sequence = *running_[i];
    if (!cover_history(sequence, sequence.length + sequence.drafts)) sequence.drafts = 0;
    if (cover_history(sequence, sequence.length)) {
      ++i;
      continue;
    }
    if (loading_) {
      release(*loading_);
      continue;
    }
    release(*running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++statistics_.preemptions;
  }
  return running_.size() == before;
}

void Scheduler::admit() {
  if (const Handle sequence = std::exchange(loading_, nullptr)) restore(sequence);
  while (running() + (loading_ ? 1 : 0) < config_.max_sequences) {
    const Handle next = next_to_admit();
    if (!next) return;
    const int limit = config_.prefix_caching ? next->first_needed_logits() : 0;
    prefixes_.match(next->hold, next->tables, limit, /*use_disk=*/!loading_);
    // It takes the history pages of the whole prompt at once, so that a prefill never forces
    // another out. Nobody passes one that lacks memory, or it might wait for ever.
    if (!cover_history(*next, next->length)) {
      release(*next);
      return;
    }
    restore(next);
  }
}

// The first in line among those whose request has the fewest choices running.
Scheduler::Handle Scheduler::next_to_admit() {
  const auto awaits_disk = [&](const Handle& sequence) {
    return loading_ && (sequence == loading_ ||
                        prefixes_.needs_disk(sequence->hold, sequence->first_needed_logits()));
  };
  Handle best;
  ptrdiff_t fewest = config_.max_sequences + 1;
  for (auto candidate = waiting_.begin(); candidate != waiting_.end() && fewest > 0; ++candidate) {
    const ptrdiff_t siblings = std::ranges::count_if(
        running_, [&](const Handle& other) { return other->sampling == (*candidate)->sampling; });
    if (siblings >= fewest || awaits_running(**candidate) || awaits_disk(*candidate)) continue;
    best = *candidate;
    fewest = siblings;
  }
  return best;
}

// Whether a running sequence is about to compute a page, or to rebuild a restore point, that this
// one can then share.
bool Scheduler::awaits_running(const Sequence& sequence) const {
  if (!config_.prefix_caching || !(prefixes_.keeps_restore_points() || config_.cone)) return false;
  const std::vector<Digest>& keys = sequence.hold.keys;
  const int reusable = sequence.first_needed_logits() / kPageTokens;
  return std::ranges::any_of(running_, [&](const Handle& other) {
    const int reused = other->hold.match.reused;
    const int page = std::max(other->computed, reused - 1) / kPageTokens;
    if (page >= reusable || page >= std::ssize(other->hold.keys)) return false;
    const bool knows_more =
        other->computed < reused && page + 1 < reusable && prefixes_.has_history(keys[page + 1]);
    return other->hold.keys[page] == keys[page] && !knows_more;
  });
}

void Scheduler::restore(const Handle& sequence) {
  switch (prefixes_.restore(sequence->hold, sequence->tables)) {
    case PrefixCache::Progress::kReading:
      loading_ = sequence;
      break;
    case PrefixCache::Progress::kDamaged:
      release(*sequence);
      break;
    case PrefixCache::Progress::kDone:
      start(*sequence);
      running_.push_back(sequence);
      waiting_.erase(std::ranges::find(waiting_, sequence));
      break;
  }
}

void Scheduler::start(Sequence& sequence) {
  const PrefixCache::Match& match = sequence.hold.match;
  sequence.computed = cones_.start(sequence);
  if (sequence.computed > match.restored) pools_.start_at(sequence.tables, sequence.computed);
  if (std::exchange(sequence.started, true)) return;
  sequence.usage.cached_tokens = match.reused;
  sequence.usage.matched_tokens = match.seen;
  sequence.usage.start_seconds = sequence.age.seconds();
  statistics_.prompt_tokens += sequence.length;
  statistics_.cached_tokens += match.reused;
  statistics_.cached_tokens_from_disk += match.from_disk;
}

// Every sequence gets a row, then drafts get theirs, and prefills share the rest equally.
void Scheduler::share_rows() {
  int left = config_.max_rows - running();
  bool replying = false;
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    sequence.drafts = std::min(sequence.drafts, left);
    left -= sequence.drafts;
    items_[i].rows = 1;
    replying = replying || (pending(sequence) == 1 && sequence.usage.completion_tokens > 0);
  }
  if (replying) left = std::min(left, config_.max_rows / kPrefillShareDivisor);

  const auto wanted = [&](size_t i) {
    return std::min(pending(*running_[i]), cones_.most_rows(*running_[i])) - items_[i].rows;
  };
  while (left > 0) {
    int hungry = 0;
    for (size_t i = 0; i < running_.size(); ++i) hungry += wanted(i) > 0 ? 1 : 0;
    if (hungry == 0) break;
    const int share = ceil_div(left, hungry);
    for (size_t i = 0; i < running_.size(); ++i) {
      const int extra = std::min({share, wanted(i), left});
      items_[i].rows += extra;
      left -= extra;
    }
  }
}

void Scheduler::fill_item(Sequence& sequence, StepItem& item, int draft_depth) {
  const size_t room = sequence.length + sequence.drafts + 1 + draft_depth;
  if (sequence.tokens.size() < room) sequence.tokens.resize(room + room / 8 + kPageTokens);
  item.tokens = sequence.tokens;
  item.length = sequence.length;
  item.max_length = sequence.max_length;
  item.first_position = sequence.computed;
  item.samples = item.rows == pending(sequence) && sequence.length < sequence.max_length;
  item.drafts = sequence.drafts;
  item.filter = sequence.filter.get();
  if (item.samples && item.filter != nullptr) {
    item.drafts = item.filter->count_allowed(item.tokens.subspan(item.length, item.drafts));
  }
  item.rows += item.drafts;
  item.first_scored = sequence.first_scored;
  item.aim = cones_.aim(sequence);
  item.settings = sequence.settings;
  item.logits_sink = sequence.logits_sink ? &sequence.logits_sink : nullptr;

  const int end = item.first_position + item.rows;
  for (const PoolId id : kPoolIds)
    pools_.cover(sequence.tables, id, id == kWindowPool ? end + config_.lookahead : end);
  item.tables = view_of(sequence.tables);

  item.sampled.clear();
  item.scored.clear();
  item.next_drafts = 0;
  item.failed = false;
}

void Scheduler::complete(const Step& step) {
  ++statistics_.steps;
  if (step.items.size() > 1) ++statistics_.batched_steps;
  for (size_t i = 0; i < step.items.size(); ++i) {
    const Handle& handle = running_[i];
    Sequence& sequence = *handle;
    const StepItem& item = step.items[i];
    if (item.failed) {
      end(handle, Finish::kError,
          "the model's logits are not finite. Its files may be damaged: download them again.");
      continue;
    }
    take_tokens(sequence, item);
    if (config_.prefix_caching) {
      PrefixCache::add_keys(sequence.hold, sequence.known());
      prefixes_.publish(sequence.hold, sequence.tables, {item.first_position, sequence.computed},
                        item.aim.first_whole);
      const int prompt_end = sequence.settings.prompt_length - 1;
      if (item.first_position <= prompt_end && prompt_end < sequence.computed) {
        prefixes_.mark_turn(sequence.hold, prompt_end / kPageTokens);
      }
    }
    pools_.release_passed(sequence.tables, sequence.computed);
    if (sequence.finish != Finish::kNone) {
      end(handle, sequence.finish, sequence.detail);
    } else {
      to_deliver_.push_back(handle);
    }
  }
  std::erase_if(running_, has_ended);
}

// One token at a time, so that a reply ends inside an accepted run just where it would without it.
void Scheduler::take_tokens(Sequence& sequence, const StepItem& item) {
  for (const Token& token : item.scored) sequence.add_prompt_score(token);
  sequence.computed += item.rows - item.drafts;
  sequence.first_scored = std::max(sequence.first_scored, sequence.computed);
  if (sequence.computed == sequence.max_length) sequence.finish = Finish::kLength;

  Usage& usage = sequence.usage;
  int taken = 0;
  for (; taken < std::ssize(item.sampled) && sequence.finish == Finish::kNone; ++taken) {
    const Token& token = item.sampled[taken];
    sequence.computed = sequence.length++;
    if (++usage.completion_tokens == 1) usage.first_token_seconds = sequence.age.seconds();
    if (sequence.filter) sequence.filter->accept(token.id);
    sequence.finish = sequence.add(token);
    if (sequence.finish == Finish::kNone && sequence.length == sequence.max_length) {
      sequence.finish = Finish::kLength;
    }
  }
  sequence.drafts = item.next_drafts;
  statistics_.completion_tokens += taken;
  if (item.drafts == 0) return;

  const int accepted = std::min(taken, static_cast<int>(item.sampled.size()) - 1);
  usage.accepted_drafts += accepted;
  usage.rejected_drafts += item.drafts - accepted;
  statistics_.accepted_drafts += accepted;
  statistics_.rejected_drafts += item.drafts - accepted;
  statistics_.verified_first_drafts += 1;
  statistics_.accepted_first_drafts += accepted > 0 ? 1 : 0;
}

void Scheduler::release(Sequence& sequence) {
  if (sequence.computed > 0)
    prefixes_.mark_turn(sequence.hold, static_cast<int>(sequence.hold.nodes.size()));
  pools_.release_all(sequence.tables);
  prefixes_.release(sequence.hold);
  sequence.computed = sequence.drafts = 0;
  if (loading_.get() == &sequence) loading_ = nullptr;
}

void Scheduler::end(const Handle& sequence, Finish finish, const std::string& detail) {
  release(*sequence);
  sequence->finish = finish;
  sequence->detail = detail;
  ++statistics_.finished_choices;
  to_deliver_.push_back(sequence);
}

void Scheduler::end_running(Finish finish, const std::string& detail) {
  for (const Handle& sequence : std::exchange(running_, {})) end(sequence, finish, detail);
}

void Scheduler::end_waiting(Finish finish, const std::string& detail) {
  for (const Handle& sequence : std::exchange(waiting_, {})) end(sequence, finish, detail);
}

void Scheduler::deliver() {
  for (const Handle& sequence : to_deliver_) {
    sequence->usage.total_seconds = sequence->age.seconds();
    sequence->deliver();
  }
  to_deliver_.clear();
}

Statistics Scheduler::statistics() const {
  Statistics now = statistics_;
  now.running = running();
  now.waiting = static_cast<int>(waiting_.size());
  const int spare = pools_[kHistoryPool].available() + prefixes_.idle_pages();
  now.cache_usage = 1 - static_cast<double>(spare) / config_.history_pages;
  return now;
}

void Scheduler::audit() const {
  std::vector<const BlockTables*> holders;
  for (const Handle& sequence : running_) holders.push_back(&sequence->tables);
  if (loading_) holders.push_back(&loading_->tables);
  prefixes_.add_holders(holders);
  pools_.audit(holders);
}

}  // namespace lockstep
