#include "server/metrics.h"

#include <fmt/format.h>

namespace lockstep {
namespace {

void declare(std::string_view name, std::string_view type, std::string_view help,
             std::string& out) {
  out += fmt::format("# HELP lockstep_{0} {1}\n# TYPE lockstep_{0} {2}\n", name, help, type);
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

void write_statistics(const Statistics& engine, std::string& out) {
  // By Prometheus's convention, a counter's name and no other ends in _total.
  const auto write = [&out](std::string_view name, double value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help, out);
    out += fmt::format("lockstep_{} {}\n", name, value);
  };
  write("num_requests_running", engine.running, "Choices that are running.");
  write("num_requests_waiting", engine.waiting, "Choices in the queue.");
  write("kv_cache_usage_perc", engine.cache_usage, "Share of the context memory in use, 0 to 1.");
  write("steps_total", engine.steps, "Steps of the model.");
  write("num_preemptions_total", engine.preemptions, "Choices sent back to the queue.");

  write("prompt_tokens_total", engine.prompt_tokens, "Prompt tokens, cached or not.");
  write("prefix_cache_queries_total", engine.prompt_tokens, "Prompt tokens looked up.");
  write("prefix_cache_hits_total", engine.cached_tokens, "Prompt tokens not computed again.");
  write("prefix_cache_disk_hits_total", engine.cached_tokens_from_disk, "Hits read from disk.");
  write("generation_tokens_total", engine.completion_tokens, "Tokens generated.");
  write("prefill_seconds_total", engine.prefill_seconds, "Time spent on prompts.");
  write("decode_seconds_total", engine.decode_seconds, "Time spent generating.");
  write("prefill_tokens_per_second",
        ratio(engine.prompt_tokens - engine.cached_tokens, engine.prefill_seconds),
        "Mean speed on prompts since the start.");
  write("decode_tokens_per_second", ratio(engine.completion_tokens, engine.decode_seconds),
        "Mean speed of generation since the start, all requests together.");

  const uint64_t drafts = engine.accepted_drafts + engine.rejected_drafts;
  write("spec_decode_num_draft_tokens_total", drafts, "Drafts verified.");
  write("spec_decode_num_accepted_tokens_total", engine.accepted_drafts, "Drafts accepted.");
  write("spec_decode_draft_acceptance_rate", ratio(engine.accepted_drafts, drafts),
        "Share of drafts accepted since the start.");
  write("experts_read_from_disk_total", engine.experts_read_from_disk, "Experts read from disk.");
  write("layer_rows_total", engine.layer_rows, "Rows computed, summed over the layers.");
  write("engram_reads_from_disk_total", engine.engram_reads_from_disk, "Two for each row read.");
  write("engram_wait_seconds_total", engine.engram_wait_seconds, "Time spent waiting for them.");
}

}  // namespace

void Metrics::Histogram::observe(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) at_most_[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count_;
  sum_ += seconds;
}

void Metrics::Histogram::write(std::string_view name, std::string_view help,
                               std::string& out) const {
  declare(name, "histogram", help, out);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    out += fmt::format("lockstep_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], at_most_[i]);
  }
  out += fmt::format("lockstep_{}_bucket{{le=\"+Inf\"}} {}\n", name, count_);
  out += fmt::format("lockstep_{0}_sum {1}\nlockstep_{0}_count {2}\n", name, sum_, count_);
}

void Metrics::count(const Record& record) {
  const std::lock_guard lock(mutex_);
  ++requests_[{record.route, record.status}];
  if (record.usage && record.status == 200) {
    ++successes_[record.finish == Finish::kLength ? "length" : "stop"];
  }
  if (!record.usage || record.usage->completion_tokens == 0) return;
  const Usage& usage = *record.usage;
  queue_time_.observe(usage.start_seconds);
  prefill_time_.observe(usage.first_token_seconds - usage.start_seconds);
  decode_time_.observe(usage.total_seconds - usage.first_token_seconds);
  first_token_.observe(usage.first_token_seconds);
  latency_.observe(usage.total_seconds);
  if (usage.completion_tokens > 1) {
    token_time_.observe((usage.total_seconds - usage.first_token_seconds) /
                        (usage.completion_tokens - 1));
  }
}

std::string Metrics::text(const Statistics& engine, std::string_view prefix) const {
  std::string out;
  write_statistics(engine, out);
  const std::lock_guard lock(mutex_);
  declare("http_requests_total", "counter", "Requests that have ended.", out);
  for (const auto& [labels, count] : requests_) {
    out += fmt::format("lockstep_http_requests_total{{route=\"{}\",status=\"{}\"}} {}\n",
                       labels.first, labels.second, count);
  }
  declare("request_success_total", "counter", "Requests that were answered in full.", out);
  for (const auto& [reason, count] : successes_) {
    out +=
        fmt::format("lockstep_request_success_total{{finished_reason=\"{}\"}} {}\n", reason, count);
  }
  prefill_time_.write("request_prefill_time_seconds", "From the first step to the first token.",
                      out);
  decode_time_.write("request_decode_time_seconds", "From the first token to the last.", out);
  queue_time_.write("request_queue_time_seconds", "From submission to the first step.", out);
  first_token_.write("time_to_first_token_seconds", "From submission to the first token.", out);
  token_time_.write("request_time_per_output_token_seconds", "A request's mean, after the first.",
                    out);
  latency_.write("e2e_request_latency_seconds", "From submission to the last token.", out);

  constexpr std::string_view kOwnPrefix = "lockstep_";
  for (size_t at = 0; (at = out.find(kOwnPrefix, at)) != std::string::npos; at += prefix.size()) {
    out.replace(at, kOwnPrefix.size(), prefix);
  }
  return out;
}

}  // namespace lockstep
