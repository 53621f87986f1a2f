#include "server/openai/completions.h"

#include <algorithm>

#include "base/error.h"
#include "server/fields.h"
#include "server/openai/choices_writer.h"
#include "server/openai/token_scores.h"
#include "server/prompt_size.h"

namespace lockstep {
namespace {

constexpr int kDefaultMaxTokens = 16;
constexpr size_t kMaxPrompts = 1024;
constexpr size_t kMaxBatchSettings = size_t{1} << 21;

using PromptIds = std::vector<int32_t>;

size_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

class CompletionsWriter final : public ChoicesWriter {
 public:
  CompletionsWriter(const JsonField& request, const ServedModel& model, const Sampling& sampling,
                    std::vector<PromptIds> prompts)
      : ChoicesWriter({"cmpl-", "text_completion", "text_completion"}, request, model,
                      static_cast<int>(prompts.size()) * sampling.n),
        echo_(request["echo"].boolean_or(false)),
        with_logprobs_(sampling.logprobs.has_value()),
        n_(sampling.n),
        prompts_(std::move(prompts)),
        prompt_scores_(prompts_.size()),
        progress_(choices()) {}

  void begin(const Usage& /*total*/, Events& /*events*/) override {}

  void add(const Output& output, const Usage& total, Events& events) override {
    // Only a prompt's first choice brings its scores, which every choice's echo needs.
    const bool is_first = output.choice % n_ == 0;
    if (!is_first && echo_ && !progress_[output.choice - output.choice % n_].started) {
      early_.push_back(output);
      return;
    }
    send(whole_choice(output), output, total, events);
    if (!is_first) return;
    for (const Output& held : std::exchange(early_, {})) {
      send(whole_choice(held), held, total, events);
    }
  }

 private:
  struct Progress {
    bool started = false;
    size_t characters = 0;
  };

  // The four parallel lists of `logprobs`.
  struct Scores {
    JsonText tokens = json_array();
    JsonText logprobs = json_array();
    JsonText top = json_array();
    JsonText offsets = json_array();
  };

  // A chunk's choice has the shape of a whole one.
  JsonText whole_choice(const Output& output) override {
    const size_t prompt_index = output.choice / n_;
    const PromptIds& prompt = prompts_[prompt_index];
    if (!output.prompt_tokens.empty()) prompt_scores_[prompt_index] = output.prompt_tokens;
    Progress& progress = progress_[output.choice];
    const bool starts = !std::exchange(progress.started, true);
    const bool echoes = starts && echo_;

    JsonText logprobs;
    if (with_logprobs_) {
      Scores scores;
      if (echoes) {
        list_token(prompt.front(), nullptr, nullptr, progress, scores);
        list_tokens(prompt_scores_[prompt_index], progress, scores);
      }
      list_tokens(output.tokens, progress, scores);
      logprobs = to_json(scores);
    }
    const std::string text = (echoes ? engine().detokenize(prompt) : "") + output.reply.content;
    JsonText choice = choice_of(output, {"text", text}, logprobs);
    if (starts && returns_token_ids()) choice.add("prompt_token_ids", json_integers(prompt));
    return choice;
  }

  JsonText idle_choice(int index) const override {
    return choice_of({.choice = index}, {"text", ""}, with_logprobs_ ? to_json({}) : JsonText());
  }

  static JsonText to_json(const Scores& scores) {
    return json_object({{"tokens", scores.tokens},
                        {"token_logprobs", scores.logprobs},
                        {"top_logprobs", scores.top},
                        {"text_offset", scores.offsets}});
  }

  void list_tokens(const std::vector<Token>& tokens, Progress& progress, Scores& scores) const {
    for (const Token& token : tokens) {
      JsonText top = json_object();
      for (const Candidate& other : token.top)
        top.add(token_text(other.id, engine()), other.logprob);
      if (std::ranges::find(token.top, token.id, &Candidate::id) == token.top.end()) {
        top.add(token_text(token.id, engine()), token.logprob);
      }
      list_token(token.id, token.logprob, top, progress, scores);
    }
  }

  void list_token(int32_t id, const JsonText& logprob, const JsonText& top, Progress& progress,
                  Scores& scores) const {
    scores.tokens.push(token_text(id, engine()));
    scores.logprobs.push(logprob);
    scores.top.push(top);
    scores.offsets.push(progress.characters);
    progress.characters += count_characters(engine().token_bytes(id));
  }

  const bool echo_;
  const bool with_logprobs_;
  const int n_;
  const std::vector<PromptIds> prompts_;
  std::vector<std::vector<Token>> prompt_scores_;
  std::vector<Progress> progress_;
  std::vector<Output> early_;
};

PromptIds read_prompt(const JsonField& field, const Engine& engine) {
  if (!field.is_string() && !field.is_array()) field.refuse("must be a string or token ids");
  if (field.is_string()) check_text_size(field.string().size(), engine);
  PromptIds prompt =
      field.is_string() ? engine.tokenize(field.string()) : read_token_ids(field, engine.info());
  if (prompt.empty()) field.refuse("must not be empty");
  return prompt;
}

// One prompt, or an array of them.
std::vector<PromptIds> read_prompts(const JsonField& field, const Engine& engine) {
  std::vector<JsonField> items = field.is_array() ? field.items() : std::vector<JsonField>();
  if (items.empty() || !(items.front().is_string() || items.front().is_array())) items = {field};
  if (items.size() > kMaxPrompts) {
    field.refuse(fmt::format("must hold at most {} prompts", kMaxPrompts));
  }
  std::vector<PromptIds> prompts;
  prompts.reserve(items.size());
  for (const JsonField& item : items) prompts.push_back(read_prompt(item, engine));
  return prompts;
}

Sampling read_completions_sampling(const JsonField& request, const ModelInfo& model) {
  Sampling sampling = read_sampling(request, model);
  sampling.n = read_integer(request["n"], 1, kMaxChoices).value_or(1);
  sampling.max_tokens = read_token_limit(request["max_tokens"], 0).value_or(kDefaultMaxTokens);
  sampling.stop = read_stop_strings(request["stop"]);
  sampling.logprobs = read_integer(request["logprobs"], 0, kMaxTopLogprobs);
  if (request["echo"].boolean_or(false)) sampling.prompt_logprobs = sampling.logprobs;
  if (read_integer(request["best_of"], 1, kMaxChoices).value_or(1) > sampling.n) {
    request["best_of"].refuse(
        "is not supported; ask for `n` choices with `logprobs` and rank them");
  }
  return sampling;
}

// Each prompt of a batch gets a copy of the settings, so a small body could take much memory.
void check_batch_size(const JsonField& field, size_t prompts, const Sampling& sampling) {
  size_t entries = sampling.logit_bias.size() + sampling.stop_token_ids.size();
  for (const std::string& stop : sampling.stop) entries += stop.size();
  if (prompts > 1 && prompts * entries > kMaxBatchSettings) {
    field.refuse("holds too many prompts for so many biases and stops; send smaller batches");
  }
}

}  // namespace

Job completions_job(const JsonField& request, const ServedModel& model) {
  if (!request["suffix"].string_or("").empty()) {
    request["suffix"].refuse("is not supported; write the fill-in-the-middle tokens in `prompt`");
  }
  Job job;
  job.stream = request["stream"].boolean_or(false);
  const Sampling sampling = read_completions_sampling(request, model.engine.info());
  std::vector<PromptIds> prompts = read_prompts(request["prompt"], model.engine);
  check_batch_size(request["prompt"], prompts.size(), sampling);
  for (const PromptIds& prompt : prompts) {
    job.requests.push_back({.prompt = prompt, .sampling = sampling});
  }
  job.writer = std::make_unique<CompletionsWriter>(request, model, sampling, std::move(prompts));
  return job;
}

}  // namespace lockstep
