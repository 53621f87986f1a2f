// The public interface, as a program uses it.

#include <fcntl.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "checkpoint/safetensors/safetensors_checkpoint.h"
#include "engine/harness.h"

namespace lockstep::testing {
namespace {

// Stops the engine's thread in a request's first output, so that a test need not race it.
class Turnstile {
 public:
  std::function<void()> hook() {
    return [this] {
      if (std::exchange(passed_, true)) return;
      reached_.set_value();
      opened_.get_future().wait();
    };
  }
  void await() { reached_.get_future().wait(); }
  void open() { opened_.set_value(); }

 private:
  bool passed_ = false;
  std::promise<void> reached_;
  std::promise<void> opened_;
};

class Api : public ::testing::Test {
 protected:
  Engine& start(int depth = 3) {
    options_.num_speculative_tokens = depth;
    engine_.reset();
    return engine_.emplace(files_.folder().string(), options_);
  }

  static Request request(int length, int tokens, uint32_t seed = 1) {
    return {.prompt = random_tokens(length, seed), .sampling = hot_sampling(tokens, seed)};
  }

  RequestError refusal(Request refused) {
    try {
      engine_->submit(std::move(refused));
    } catch (const RequestError& error) {
      return error;
    }
    return {RequestError::Kind::kInvalid, "accepted", ""};
  }

  std::filesystem::path shard_of(const std::string& tensor) const {
    return SafetensorsCheckpoint(files_.folder()).tensor(tensor).file->path();
  }

  const Synthetic files_;
  Options options_ = small_options();
  Turnstile gate_;
  std::optional<Engine> engine_;
};

TEST_F(Api, ThreadsGetTheRepliesThatTheyWouldAlone) {
  constexpr int kThreads = 6;
  Engine& plain = start(0);
  std::vector<Output> expected(kThreads);
  for (int i = 0; i < kThreads; ++i) expected[i] = answer(plain, request(5 + 9 * i, 15, i));

  options_.threads = 2;
  options_.num_speculative_tokens.reset();
  Engine engine(files_.folder().string(), options_);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      engine.submit(request(20, 500));
      const Output got = answer(engine, request(5 + 9 * i, 15, i));
      EXPECT_EQ(got.tokens, expected[i].tokens);
      EXPECT_EQ(got.reply, expected[i].reply);
      EXPECT_EQ(got.reply.content, engine.detokenize(ids_of(got.tokens)));
      EXPECT_GE(engine.statistics().completion_tokens, 15);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Api, ChoicesDifferAndDoNotDependOnTheirNumber) {
  Engine& engine = start();
  Request many = request(130, 8);
  many.sampling.n = 6;
  const std::vector<Output> six = collect(engine.submit(many), 6);
  EXPECT_EQ(engine.statistics().cached_tokens, 5 * kPageTokens);
  many.sampling.n = 2;
  const std::vector<Output> two = collect(engine.submit(many), 2);
  std::set<Tokens> distinct;
  for (const Output& each : six) distinct.insert(ids_of(each.tokens));
  EXPECT_EQ(distinct.size(), 6);
  for (const int i : {0, 1}) EXPECT_EQ(two[i].tokens, six[i].tokens);
}

TEST_F(Api, RequestsWithoutASeedDiffer) {
  Request unseeded = request(5, 12);
  unseeded.sampling.seed.reset();
  Engine& engine = start();
  EXPECT_NE(answer(engine, unseeded).tokens, answer(engine, unseeded).tokens);
}

TEST_F(Api, APromptScoresAsItsTokensDidWhenTheyWereSampled) {
  options_.max_num_batched_tokens = 50;
  Engine& engine = start();
  const Request first = request(120, 20);
  const Output sampled = answer(engine, first);
  const Tokens prompt = joined(first.prompt, ids_of(sampled.tokens));
  for (const int tokens : {0, 2}) {
    const std::vector<Output> scored =
        collect(engine.submit({.prompt = prompt,
                               .sampling = {.n = 2, .max_tokens = tokens, .prompt_logprobs = 2}}),
                2);
    const std::vector<Token>& scores = scored[0].prompt_tokens;
    ASSERT_EQ(ids_of(scores), Tokens(prompt.begin() + 1, prompt.end()));
    EXPECT_EQ(std::vector(scores.end() - 20, scores.end()), sampled.tokens);
    EXPECT_LE(scored[0].tokens.size(), tokens);
    EXPECT_TRUE(scored[1].prompt_tokens.empty());
  }
}

TEST_F(Api, AStopStringInsideAnAcceptedRun) {
  Engine& drafting = start(5);
  options_.num_speculative_tokens = 0;
  Engine plain(files_.folder().string(), options_);
  Request ask = {.conversation = Conversation{.messages = {{Role::kUser, "Hi"}}},
                 .sampling = hot_sampling(30, 1)};
  for (const char letter : std::string("abcdefghijklmnopqrstuvwxyz")) {
    ask.sampling.logit_bias[plain.tokenize(std::string(1, letter)).at(0)] = 100;
  }
  std::string text;
  std::set<size_t> ends_of_steps;
  for (Stream stream = drafting.submit(ask); const auto part = stream.next();) {
    ends_of_steps.insert((text += part->reply.content).size());
  }
  int inside = 0;
  for (size_t first = 0; first + 3 <= text.size(); ++first) {
    const std::string stop = text.substr(first, 3);
    ask.sampling.stop = {stop};
    const Output got = answer(drafting, ask);
    EXPECT_EQ(got.reply.content, text.substr(0, text.find(stop)));
    EXPECT_EQ(got.finish, Finish::kStopString);
    EXPECT_EQ(got.detail, stop);
    EXPECT_EQ(got.tokens, answer(plain, ask).tokens);
    EXPECT_EQ(got.usage.completion_tokens, text.find(stop) + 3);
    inside += ends_of_steps.contains(first + 3) ? 0 : 1;
  }
  EXPECT_GT(inside, 5);

  ask.conversation->thinking = true;
  const Usage usage = answer(drafting, ask).usage;
  EXPECT_EQ(usage.reasoning_tokens, 30);
  EXPECT_EQ(usage.completion_tokens, 30);
}

TEST_F(Api, ALaterSystemMessageKeepsThePrefix) {
  Engine& engine = start();
  Conversation conversation = {
      .messages = {{Role::kSystem, std::string(300, '~')}, {Role::kUser, "Hi"}}};
  const Output first =
      answer(engine, {.conversation = conversation, .sampling = {.max_tokens = 1}});
  ASSERT_GT(first.usage.prompt_tokens, kPageTokens);
  conversation.messages.insert(
      conversation.messages.end(),
      {{Role::kAssistant, "Hello"}, {Role::kSystem, "It is noon."}, {Role::kUser, "Well?"}});
  const Output next = answer(engine, {.conversation = conversation, .sampling = {.max_tokens = 1}});
  EXPECT_LT(first.usage.prompt_tokens - next.usage.cached_tokens, kPageTokens);
}

TEST_F(Api, SavedPagesServeOnlyTheirWeightsAndPrecision) {
  const TempDir folder;
  options_.cache_dir = folder.path();
  const auto cached_with = [&](const Synthetic& files) {
    Engine engine(files.folder().string(), options_);
    return answer(engine, request(130, 2)).usage.cached_tokens;
  };
  EXPECT_EQ(cached_with(files_), 0);
  EXPECT_EQ(cached_with(Synthetic(ragged_config(DrafterKind::kMtp), 1)), 0);
  options_.precision = Precision::kF32;
  EXPECT_EQ(cached_with(files_), 0);
  options_.precision = Precision::kInt8;
  EXPECT_EQ(cached_with(files_), kPageTokens) << "f32's pages are longer, and must not be taken";
  options_.threads = 2;
  options_.max_num_batched_tokens = 7;
  EXPECT_EQ(cached_with(Synthetic()), kPageTokens) << "the same weights in another folder";
}

TEST_F(Api, CancellingStopsTheWorkWithinAStep) {
  options_.max_num_seqs = 1;
  Engine& engine = start(0);
  Request held = request(130, 500);
  held.on_output = gate_.hook();
  Stream running = engine.submit(held);
  gate_.await();
  Stream queued = engine.submit(request(300, 5, 2));
  EXPECT_FALSE(queued.next(std::chrono::milliseconds(1)) || queued.done());
  engine.submit(request(300, 5, 3));  // destroying a stream cancels too
  running.cancel();
  queued.cancel();
  gate_.open();
  EXPECT_EQ(collect(std::move(running))[0].finish, Finish::kCancelled);
  EXPECT_EQ(collect(std::move(queued))[0].finish, Finish::kCancelled);
  EXPECT_EQ(engine.statistics().steps, 1);
  EXPECT_EQ(answer(engine, request(130, 2)).usage.cached_tokens, kPageTokens);
}

TEST_F(Api, AFullQueueRefusesUntilThereIsRoom) {
  options_.max_queued = 3;
  Engine& engine = start();
  Request held = request(5, 3);
  held.sampling.n = 2;
  held.on_output = gate_.hook();
  Stream first = engine.submit(held);
  gate_.await();
  held.on_output = {};
  EXPECT_EQ(refusal(held).kind, RequestError::Kind::kQueueFull);
  Stream second = engine.submit(request(5, 3));
  EXPECT_EQ(engine.statistics().running, 2);
  EXPECT_EQ(engine.statistics().waiting, 1);
  EXPECT_EQ(refusal(request(5, 3)).kind, RequestError::Kind::kQueueFull);
  gate_.open();
  collect(std::move(first), 2);
  EXPECT_EQ(collect(engine.submit(held), 2)[1].finish, Finish::kLength);
}

// Waiting cannot help, so it must not be told to try again.
TEST_F(Api, MoreChoicesThanTheQueueHoldsAreInvalid) {
  options_.max_queued = 3;
  start();
  const RequestError error = refusal({.prompt = {5}, .sampling = {.n = 4}});
  EXPECT_EQ(error.kind, RequestError::Kind::kInvalid);
  EXPECT_EQ(error.field, "n");
}

TEST_F(Api, AStreamOutlivesItsEngine) {
  Request endless = request(5, 1000);
  endless.sampling.n = kMaxChoices;
  Stream stream = start().submit(endless);
  engine_.reset();
  EXPECT_EQ(joined(stream.prompt(), {}), endless.prompt);
  stream.cancel();
  for (const Output& each : collect(std::move(stream), kMaxChoices)) {
    EXPECT_EQ(each.finish, Finish::kCancelled);
  }
}

TEST_F(Api, ACallbackThatThrowsCancelsOnlyItsOwnRequest) {
  Engine& engine = start();
  Request faulty = request(5, 500);
  faulty.on_output = [] { throw std::runtime_error("the caller's fault"); };
  EXPECT_EQ(answer(engine, faulty).finish, Finish::kCancelled);
  EXPECT_EQ(answer(engine, request(5, 3)).finish, Finish::kLength);
}

TEST_F(Api, BadRequestsAreRefusedByField) {
  start();
  const std::map<std::string, Sampling> cases = {
      {"logit_bias", {.logit_bias = {{331, 1}}}},
      {"repetition_penalty", {.repetition_penalty = 0}},
      {"presence_penalty", {.presence_penalty = 3}},
      {"frequency_penalty", {.frequency_penalty = -3}},
      {"temperature", {.temperature = std::numeric_limits<float>::quiet_NaN()}},
      {"min_p", {.min_p = 2}},
      {"top_k", {.top_k = -1}},
      {"top_p", {.top_p = 1.5F}},
      {"n", {.n = 0}},
      {"max_tokens", {.max_tokens = -1}},
      {"min_tokens", {.max_tokens = 2, .min_tokens = 3}},
      {"stop_token_ids", {.stop_token_ids = {-1}}},
      {"stop", {.stop = {"\xff"}}},
      {"logprobs", {.logprobs = kMaxTopLogprobs + 1}},
      {"prompt_logprobs", {.prompt_logprobs = -1}}};
  for (const auto& [field, sampling] : cases) {
    EXPECT_EQ(refusal({.prompt = {5}, .sampling = sampling}).field, field);
  }
  EXPECT_EQ(refusal({}).field, "prompt");
  EXPECT_CONTAINS(refusal({.prompt = {5, 331}}).what(), "token id 331 at index 1");
  EXPECT_EQ(refusal(request(1024, 1)).kind, RequestError::Kind::kContextLength);
}

TEST_F(Api, AReplyEndsWithTheContext) {
  for (const int context : {2, 128, 129}) {
    options_.max_model_len = context;
    const int length = std::max(1, context - 9);
    const Output got = answer(start(), request(length, 32000));
    EXPECT_EQ(got.finish, Finish::kLength);
    EXPECT_EQ(got.tokens.size(), context - length);
  }
}

// Every handle that the process has on a file is made one that cannot be read, for a while.
class UnreadableFile {
 public:
  explicit UnreadableFile(const std::filesystem::path& path) {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code gone;
      if (std::filesystem::equivalent(entry.path(), path, gone))
        saved_[std::stoi(entry.path().filename())] = -1;
    }
    const int for_writing = ::open(path.c_str(), O_WRONLY);
    for (auto& [number, copy] : saved_) {
      copy = ::dup(number);
      ::dup2(for_writing, number);
    }
    ::close(for_writing);
  }
  ~UnreadableFile() {
    for (const auto& [number, copy] : saved_) {
      ::dup2(copy, number);
      ::close(copy);
    }
  }

 private:
  std::map<int, int> saved_;
};

TEST_F(Api, AShardThatFailsToReadFailsRequestsButNotTheEngine) {
  const Output expected = answer(start(), request(40, 5));
  options_ = with_experts_on_disk(files_.folder(), options_);
  Engine& engine = start();
  const std::filesystem::path shard = shard_of("layers.1.ffn.experts.0.w1.weight");
  {
    const UnreadableFile unreadable(shard);
    const Output failed = answer(engine, request(40, 5));
    EXPECT_EQ(failed.finish, Finish::kError);
    EXPECT_CONTAINS(failed.detail, "cannot read " + shard.string());
  }
  EXPECT_EQ(answer(engine, request(40, 5)).tokens, expected.tokens);
}

TEST_F(Api, AShardThatShrinksStopsTheEngine) {
  options_ = with_experts_on_disk(files_.folder(), options_);
  Engine& engine = start();
  const std::filesystem::path shard = shard_of("layers.1.ffn.experts.0.w1.weight");
  std::filesystem::resize_file(shard, 100);
  const Output failed = answer(engine, request(40, 5));
  EXPECT_EQ(failed.finish, Finish::kError);
  EXPECT_CONTAINS(failed.detail, shard.filename().string() + " shrank");
  EXPECT_EQ(engine.fault(), failed.detail);
}

TEST_F(Api, RequestsCanBeSubmittedAndRefusedBeforeLoading) {
  const Output expected = answer(start(), request(40, 5));
  bool loaded = false;
  options_.progress = [&](uint64_t /*done*/, uint64_t /*total*/) { loaded = true; };
  std::optional<Stream> early;
  const auto submit_good_and_bad = [&](Engine& unloaded) {
    early = unloaded.submit(request(40, 5));
    unloaded.submit(request(unloaded.info().max_model_len, 5));
  };
  EXPECT_CONTAINS(
      error_of([&] { Engine(files_.folder().string(), options_, submit_good_and_bad); }),
      "maximum context length");
  EXPECT_FALSE(loaded);
  EXPECT_EQ(early->next()->finish, Finish::kCancelled);

  const Engine engine(files_.folder().string(), options_,
                      [&](Engine& unloaded) { early = unloaded.submit(request(40, 5)); });
  EXPECT_TRUE(loaded);
  std::vector<Token> tokens;
  while (const std::optional<Output> part = early->next())
    tokens.insert(tokens.end(), part->tokens.begin(), part->tokens.end());
  EXPECT_EQ(tokens, expected.tokens);
}

TEST_F(Api, LogitsThatOverflowGiveAnErrorAndNoText) {
  const Tensor norm = SafetensorsCheckpoint(files_.folder()).tensor("norm.weight");
  std::string contents = read_file(norm.file->path());
  write_file(norm.file->path(), contents.replace(norm.offset, norm.bytes, norm.bytes, '\x7f'));
  const Output got = answer(start(), request(5, 5));
  EXPECT_EQ(got.finish, Finish::kError);
  EXPECT_TRUE(got.tokens.empty());
}

TEST_F(Api, FilesAndMemoryAreCheckedBeforeAnyWeightIsRead) {
  bool reading = false;
  options_.progress = [&](uint64_t /*done*/, uint64_t /*total*/) { reading = true; };
  start();
  ASSERT_TRUE(std::exchange(reading, false));
  options_.memory = 1 << 20;
  EXPECT_CONTAINS(error_of([&] { start(); }), "too little memory: --memory is 1.0 MiB");
  options_.memory = 1 << 30;
  const std::filesystem::path shard = shard_of("head.weight");
  std::filesystem::resize_file(shard, std::filesystem::file_size(shard) - 1);
  EXPECT_CONTAINS(error_of([&] { start(); }), shard.filename().string() + " is truncated");
  EXPECT_FALSE(reading);
}

TEST_F(Api, WhatCannotRunIsRefusedByName) {
  EXPECT_CONTAINS(error_of([&] { start(17); }), "--num-speculative-tokens is 17");
  const std::filesystem::path path = files_.folder() / "config.json";
  std::string config = read_file(path);
  write_file(path, config.insert(config.find("\"deepseek_v4\"") + 12, "2"));
  EXPECT_CONTAINS(error_of([&] { start(); }), "deepseek_v42");
}

}  // namespace
}  // namespace lockstep::testing
