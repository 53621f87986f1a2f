// A program written for release 0.1.0, which names all that its public headers declare. It must go
// on compiling, linking and running as it is.
//   client DEMO_MODEL

#include <lockstep/arithmetic.h>
#include <lockstep/conversation.h>
#include <lockstep/engine.h>
#include <lockstep/error.h>
#include <lockstep/options.h>
#include <lockstep/ranks.h>
#include <lockstep/request.h>

#include <atomic>
#include <iostream>

namespace {

using namespace lockstep;

// Compiled programs hold the enumerators' values.
template <typename... Enum>
constexpr bool count_from_zero(Enum... values) {
  int next = 0;
  return ((static_cast<int>(values) == next++) && ...);
}
static_assert(count_from_zero(Precision::kInt8, Precision::kF32, Precision::kF32Plain));
static_assert(count_from_zero(Isa::kAuto, Isa::kPortable, Isa::kAvx2, Isa::kAvx512, Isa::kNeon));
static_assert(count_from_zero(Role::kSystem, Role::kUser, Role::kAssistant, Role::kTool,
                              Role::kDeveloper, Role::kLatestReminder));
static_assert(count_from_zero(Effort::kLow, Effort::kHigh, Effort::kMax));
static_assert(count_from_zero(ToolChoice::kAuto, ToolChoice::kRequired));
static_assert(count_from_zero(Finish::kNone, Finish::kEnd, Finish::kStopString, Finish::kLength,
                              Finish::kCancelled, Finish::kError));
static_assert(count_from_zero(RequestError::Kind::kInvalid, RequestError::Kind::kContextLength,
                              RequestError::Kind::kQueueFull));
static_assert(name_of(Precision::kF32Plain) == "f32-plain" && name_of(Isa::kAvx2) == "avx2");
static_assert(kMaxSpeculativeTokens >= 16 && kMaxChoices >= 128 && kMaxTopLogprobs >= 100 &&
              kMaxStopStrings >= 256 && kMaxStopStringBytes >= 4096);

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("expected " + what);
}

std::atomic<uint64_t> loaded = 0;

Options every_option() {
  return {.precision = Precision::kInt8,
          .isa = Isa::kAuto,
          .threads = 1,
          .ranks = nullptr,
          .max_model_len = 512,
          .max_num_seqs = 2,
          .max_num_batched_tokens = 64,
          .max_queued = 8,
          .num_speculative_tokens = 1,
          .enable_prefix_caching = true,
          .cache_dir = {},
          .cache_dir_size = uint64_t{1} << 20,
          .memory = uint64_t{1} << 30,
          .kv_cache_memory = uint64_t{64} << 20,
          .progress = [](uint64_t done, uint64_t /*total*/) { loaded = done; },
          .trace = {}};
}

Conversation question() {
  const Message message = {.role = Role::kUser,
                           .content = "What is 7 + 8?",
                           .reasoning = {},
                           .tool_calls = {},
                           .omit_eos = false,
                           .tool_call_id = {},
                           .tools = {},
                           .response_schema = {},
                           .task = {}};
  return {.messages = {message},
          .thinking = false,
          .effort = Effort::kLow,
          .drop_thinking = true,
          .tools = {},
          .tool_choice = ToolChoice::kAuto,
          .parallel_tool_calls = true,
          .response_schema = {},
          .strict_response = false,
          .continue_last_message = false,
          .open_reply = true};
}

Sampling greedy() {
  return {.logit_bias = {{5, -1.0F}},
          .repetition_penalty = 1,
          .presence_penalty = 0,
          .frequency_penalty = 0,
          .temperature = 0,
          .min_p = 0,
          .top_k = 0,
          .top_p = 1,
          .seed = 1,
          .n = 1,
          .max_tokens = 32,
          .min_tokens = 1,
          .ignore_eos = false,
          .stop_token_ids = {2},
          .stop = {"never"},
          .logprobs = 2,
          .prompt_logprobs = 0};
}

void check_tokens(const Engine& engine) {
  const ModelInfo& info = engine.info();
  expect(std::filesystem::exists(info.folder / "config.json") && info.vocab_size == 1536 &&
             info.max_model_len == 512 && info.default_sampling.n == 1,
         "the demo model");
  expect(engine.token_bytes(info.eos_token) == "<｜end▁of▁sentence｜>", "the name of EOS");
  expect(engine.detokenize(engine.tokenize("Hello!")) == "Hello!", "a text to survive its tokens");
  expect(engine.tokenize(question()).front() == info.bos_token, "a prompt to begin with BOS");

  Conversation with_tools = question();
  with_tools.tools = {
      Tool{.name = "add", .description = "Adds.", .parameters = "{}", .strict = false}};
  with_tools.response_schema = kJsonObject;
  with_tools.messages.push_back(
      {Role::kAssistant, "", "", {ToolCall{.id = "1", .name = "add", .arguments = "{}"}}});
  with_tools.messages.push_back({.role = Role::kTool, .content = "15", .tool_call_id = "1"});
  expect(engine.detokenize(engine.tokenize(with_tools)).find("Adds.") != std::string::npos,
         "the tool in the prompt");
}

void check_usage(const Usage& usage, int prompt_tokens, int tokens) {
  expect(usage.prompt_tokens == prompt_tokens && usage.completion_tokens == tokens &&
             usage.cached_tokens + usage.matched_tokens + usage.reasoning_tokens == 0 &&
             usage.accepted_drafts + usage.rejected_drafts > 0,
         "the counts of a first request");
  expect(usage.start_seconds <= usage.first_token_seconds &&
             usage.first_token_seconds <= usage.total_seconds,
         "times in their order");
}

void check_reply(Engine& engine) {
  Stream stream = engine.submit(
      {.prompt = {}, .conversation = question(), .sampling = greedy(), .on_output = [] {}});
  Reply reply;
  Output last;
  int tokens = 0;
  size_t scored = 0;
  while (const std::optional<Output> output = stream.next()) {
    last = *output;
    reply += last.reply;
    scored += last.prompt_tokens.size();
    for (const Token& token : last.tokens) {
      expect(token.top.at(0) == Candidate{.id = token.id, .logprob = token.logprob} &&
                 !token.reasoning,
             "the likeliest token");
      ++tokens;
    }
  }
  expect(reply == Reply{.reasoning = "", .content = "7 + 8 = 15.", .tool_calls = {}}, "the sum");
  expect(stream.done() && last.choice == 0 && last.finish == Finish::kEnd && last.detail.empty(),
         "the reply to end by itself");
  expect(scored + 1 == stream.prompt().size(), "a scored prompt");
  check_usage(last.usage, static_cast<int>(stream.prompt().size()), tokens);
}

void check_cancelling(Engine& engine) {
  const Request request = {.prompt = {0}, .sampling = {.ignore_eos = true}};
  Stream first = engine.submit(request);
  Stream stream = std::move(first);
  stream = engine.submit(request);
  stream.cancel();
  while (!stream.done()) stream.next(std::chrono::milliseconds(10));
}

void check_statistics(const Statistics& now) {
  expect(now.running + now.waiting <= 2 && now.cache_usage <= 1 && now.batched_steps < now.steps &&
             now.finished_choices > 0 && now.prompt_tokens > 0 && now.completion_tokens > 0 &&
             now.accepted_first_drafts <= now.verified_first_drafts &&
             now.accepted_drafts + now.rejected_drafts > 0 && now.prefill_seconds > 0 &&
             now.decode_seconds > 0,
         "statistics of the work done");
  expect(now.preemptions + now.cached_tokens + now.cached_tokens_from_disk +
                 now.experts_read_from_disk ==
             0,
         "no statistics of work not done");
}

void check_errors(Engine& engine) {
  try {
    engine.submit({.prompt = {0}, .sampling = {.top_p = 2}});
    expect(false, "a refusal of top_p");
  } catch (const RequestError& error) {
    expect(error.kind == RequestError::Kind::kInvalid && error.field == "top_p", "the bad field");
  }
  try {
    const Engine missing("/no/such/model");
    expect(false, "a refusal of a missing model");
  } catch (const Error& error) {
    expect(std::string(error.what()).find("/no/such/model") != std::string::npos, "its name");
  }
}

void run(const char* model, const Options& options) {
  bool called = false;
  Engine engine(model, options, [&](Engine& /*unloaded*/) { called = true; });
  check_tokens(engine);
  check_reply(engine);
  check_cancelling(engine);
  check_statistics(engine.statistics());
  check_errors(engine);
  expect(called && loaded > 0 && engine.fault().empty(), "a loaded and sound engine");
}

// Under mpirun.
void run_on_ranks(const char* model, Options options) {
  Ranks ranks;
  expect(ranks.size() > 1, "several ranks");
  if (ranks.rank() > 0) return ranks.follow(model, options);
  options.ranks = ranks.group();
  run(model, options);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    expect(argc == 2, "the demo model's folder");
    if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
      run_on_ranks(argv[1], every_option());
    } else {
      run(argv[1], every_option());
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
