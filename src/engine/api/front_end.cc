#include "engine/api/front_end.h"

#include <random>

#include "base/error.h"
#include "checkpoint/download.h"
#include "engine/api/overflow.h"
#include "engine/api/reply_filter.h"
#include "engine/api/reply_limits.h"
#include "engine/api/request_checks.h"
#include "engine/api/request_size.h"
#include "text/chat/format_choice.h"
#include "text/chat/prompt_writer.h"
#include "text/control_tokens.h"
#include "text/json_field.h"

namespace lockstep {
namespace {

constexpr size_t kExactExcess = 4096;

Sampling read_default_sampling(const TextFile& text) {
  Sampling sampling;
  if (!text.found) return sampling;
  const JsonDocument document(text.contents, text.source);
  const JsonField file = document.root();
  const auto read = [&](const char* key, float& value, double least, double most) {
    if (file[key].present()) value = static_cast<float>(file[key].number(least, most));
  };
  read("temperature", sampling.temperature, 0, 100);
  read("top_p", sampling.top_p, 0, 1);
  read("min_p", sampling.min_p, 0, 1);
  read("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  if (file["top_k"].present())
    sampling.top_k = std::max(0, static_cast<int>(file["top_k"].integer(-1, INT32_MAX)));
  if (!file["do_sample"].boolean_or(true)) sampling.temperature = 0;
  return sampling;
}

ChatFormat chat_format_for(const Config& config) {
  return config.architecture == Architecture::kV41 ? ChatFormat::kV41 : ChatFormat::kV4;
}

ModelInfo describe(const LoadedModel& model, const ModelTexts& texts, const Tokenizer& tokenizer,
                   ChatFormat format) {
  const Config& config = model.config();
  if (tokenizer.size() > config.vocab_size) {
    fail(
        "{} defines {} tokens, but config.json's vocab_size is {}. Use the tokenizer that came "
        "with these weights.",
        texts.tokenizer.source, tokenizer.size(), config.vocab_size);
  }
  const std::filesystem::path& path = model.checkpoint.path();
  return {is_folder(path) ? path : std::filesystem::absolute(path).parent_path(),
          config.vocab_size,
          model.plan.scheduler_config.max_model_len,
          config.bos_token,
          config.eos_token,
          read_default_sampling(texts.others("generation_config.json")),
          format,
          model.plan.request_bytes};
}

// Hashed twice, so that no salt can spell a page and stand for that page's key.
Digest digest_of_salt(std::string_view salt) {
  const Digest once = sha256({std::as_bytes(std::span(salt))});
  return sha256({once});
}

uint64_t fresh_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

}  // namespace

FrontEnd::FrontEnd(const LoadedModel& model) : FrontEnd(model, model.checkpoint.read_texts()) {}

FrontEnd::FrontEnd(const LoadedModel& model, const ModelTexts& texts)
    : tokenizer(texts.tokenizer),
      format(choose_prompt_format(chat_format_for(model.config()), model.options.chat_format,
                                  texts.chat_guess, tokenizer, texts.others)),
      info(describe(model, texts, tokenizer, format.chat_format())) {}

// Clients cut their history by the length in the refusal, so it is exact for a near miss.
Prompt FrontEnd::render(const Conversation& conversation) const try {
  return format.render_prompt(conversation, size_t{2} * info.max_model_len + kExactExcess);
} catch (const TooManyTokens& too_many) {
  throw ContextOverflow(too_many.fewest, info.max_model_len, " or more");
} catch (const RequestError&) {
  throw;
} catch (const Error& error) {
  throw RequestError(RequestError::Kind::kInvalid, "messages", error.what());
}

FrontEnd::Prepared FrontEnd::prepare(Request request) const {
  Sampling& sampling = request.sampling;
  check_sampling(sampling, info.vocab_size);
  if (!sampling.seed) sampling.seed = fresh_seed();

  ReplyStart reply_start = ReplyStart::kContent;
  ReplyLimits::Rules limits = {.vocab_size = info.vocab_size};
  if (request.conversation) {
    Prompt prompt = render(*request.conversation);
    request.prompt = std::move(prompt.tokens);
    reply_start = prompt.reply_start;
    if (reply_start == ReplyStart::kReasoning) limits.budget = sampling.thinking_token_budget;
    limits.end_think = tokenizer.find(kEndThinkToken).value_or(0);
    // The prompt has been written; the parser and the grammar know only what may be called.
    std::vector<Tool>& tools = request.conversation->tools;
    const size_t barred = std::erase_if(tools, [](const Tool& tool) { return !tool.callable; });
    if (barred > 0 && tools.empty()) limits.banned = tokenizer.find(kDsmlToken);
  }
  check_prompt(request.prompt, sampling.max_tokens != 0, info.vocab_size, info.max_model_len);
  const auto reserve = [&](uint64_t bytes) {
    if (request.reserve) request.reserve(bytes);
  };
  reserve(choices_bytes(sampling, request.prompt.size()));
  std::optional<ReplyParser> parser;
  if (request.conversation) {
    parser.emplace(tokenizer, info.chat_format, reply_start, request.conversation->tools,
                   request.conversation->parallel_tool_calls);
  }
  std::optional<ReplyConstraint> constraint;
  const Conversation none;
  const Conversation& conversation = request.conversation ? *request.conversation : none;
  if (request.constraint || ReplyConstraint::applies_to(conversation)) {
    reserve(constraint_bytes(request, info.vocab_size));
    constraint.emplace(trie(), info.eos_token, info.chat_format, conversation, reply_start,
                       request.constraint,
                       [&](size_t steps) { reserve(steps * kBytesPerGrammarStep); });
  }

  Prepared prepared;
  prepared.stream = std::make_shared<Stream::State>(std::move(request.prompt), sampling.n,
                                                    std::move(request.on_output));
  const Choice::Setup setup = {info,
                               tokenizer,
                               prepared.stream,
                               std::make_shared<Sampling>(sampling),
                               StopStrings(sampling.stop),
                               std::move(parser)};
  for (int index = 0; index < sampling.n; ++index) {
    Sequence& choice = *prepared.choices.emplace_back(std::make_shared<Choice>(setup, index));
    if (request.party) choice.party = request.party;
    if (!request.cache_salt.empty()) choice.hold.salt = digest_of_salt(request.cache_salt);
    if (constraint) choice.filter = std::make_unique<ReplyFilter>(*constraint);
    if (limits.budget || limits.banned) {
      choice.filter = std::make_unique<ReplyLimits>(limits, std::move(choice.filter));
    }
  }
  return prepared;
}

std::shared_ptr<const TokenTrie> FrontEnd::trie() const {
  std::call_once(trie_built_,
                 [&] { trie_ = std::make_shared<TokenTrie>(tokenizer, info.vocab_size); });
  return trie_;
}

}  // namespace lockstep
