#include "engine/ranks/worker.h"

#include "base/error.h"
#include "checkpoint/locate.h"
#include "engine/executor/model_runner.h"
#include "engine/loaded_model.h"
#include "engine/ranks/commands.h"

namespace lockstep {
namespace {

// A core without a scheduler.
class Worker {
 public:
  Worker(LoadedModel& model, const SchedulerConfig& scheduler_config)
      : pool_(model.plan.threads),
        runner_(model.weights(), scheduler_config, {model.kernels, pool_, model.options.ranks},
                pool_.threads(), arena_),
        items_(scheduler_config.max_sequences) {
    // Tokens lie at their positions, though only the step's own are filled in.
    tokens_.stride = scheduler_config.max_model_len + 2 * kMaxSpeculativeTokens + 1;
    tokens_.data = arena_.take<int32_t>(tokens_.stride * items_.size());
    pool_.pin_caller();
  }

  void step(CommandBuffer& buffer) { runner_.executor().run(buffer.take_step(items_, tokens_)); }

  void receive_page(RankGroup& ranks, const PageCommand& command) {
    page_.resize(command.bytes);
    ranks.broadcast(page_);
    runner_.backend().write_page(command.pool, command.page, page_);
  }

 private:
  Arena arena_;
  ThreadPool pool_;
  ModelRunner runner_;
  std::vector<StepItem> items_;
  Rows<int32_t> tokens_;
  std::vector<std::byte> page_;
};

}  // namespace

void run_worker(RankGroup& ranks, std::string_view model_name, Options options) {
  options.ranks = &ranks;
  options.progress = {};
  std::unique_ptr<LoadedModel> model;
  std::unique_ptr<Worker> worker;
  CommandBuffer buffer;
  for (Command command; (command = buffer.receive(ranks)) != Command::kStop;) {
    try {
      if (command == Command::kStep) {
        worker->step(buffer);
      } else if (command == Command::kPage) {
        worker->receive_page(ranks, buffer.take<PageCommand>());
      } else if (command == Command::kOpen) {
        worker.reset();
        auto limits = buffer.take<SchedulerConfig>();
        limits.engram_cache_bytes = model->plan.scheduler_config.engram_cache_bytes;
        ranks.together([&] { worker = std::make_unique<Worker>(*model, limits); });
      } else if (command == Command::kLoad) {
        model->load();
      } else if (command == Command::kChangePrecision) {
        options.precision = buffer.take<Precision>();
        // Rank 0 waits, because its next plan counts on this memory.
        ranks.together([&] {
          worker.reset();
          model.reset();
        });
      } else {
        worker.reset();
        model.reset();
        buffer.take<SharedOptions>().apply_to(options);
        ranks.together(
            [&] { model = std::make_unique<LoadedModel>(locate_model(model_name), options); });
        model->agree_with_ranks();
      }
    } catch (const std::exception& error) {
      // Outside a step, an Error is thrown on all ranks together.
      if (command != Command::kStep && dynamic_cast<const Error*>(&error) != nullptr) continue;
      ranks.abandon(error.what());
      throw;
    }
  }
}

}  // namespace lockstep
