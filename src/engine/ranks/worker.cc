#include "engine/ranks/worker.h"

#include "base/error.h"
#include "checkpoint/locate.h"
#include "engine/engine_core.h"
#include "engine/ranks/commands.h"

namespace lockstep {
namespace {

// A core without a scheduler.
class Follower {
 public:
  Follower(LoadedModel& model, const Sizing& sizing)
      : workshop_(model, {sizing, model.plan.threads, model.options.isa}),
        items_(sizing.max_sequences) {
    // Tokens lie at their positions, though only the step's own are filled in.
    tokens_.stride = sizing.max_model_len + 2 * kMaxSpeculativeTokens + 1;
    tokens_.data = workshop_.arena.take<int32_t>(tokens_.stride * items_.size());
    workshop_.pool.pin_caller();
  }

  void step(OrderSheet& sheet) { workshop_.executor.run(sheet.take_step(items_, tokens_)); }

  void receive_page(RankGroup& ranks, const PageOrder& order) const {
    ranks.broadcast(workshop_.cache.page(order.kind, order.page).first(order.bytes));
  }

 private:
  Workshop workshop_;
  std::vector<StepItem> items_;
  Rows<int32_t> tokens_;
};

}  // namespace

void follow_orders(RankGroup& ranks, std::string_view model_name, Options options) {
  options.ranks = &ranks;
  options.progress = {};
  std::unique_ptr<LoadedModel> model;
  std::unique_ptr<Follower> follower;
  OrderSheet sheet;
  for (Order order; (order = sheet.receive(ranks)) != Order::kStop;) {
    try {
      if (order == Order::kStep) {
        follower->step(sheet);
      } else if (order == Order::kPage) {
        follower->receive_page(ranks, sheet.take<PageOrder>());
      } else if (order == Order::kOpen) {
        follower.reset();
        ranks.together(
            [&] { follower = std::make_unique<Follower>(*model, sheet.take<Sizing>()); });
      } else if (order == Order::kLoad) {
        model->load();
      } else if (order == Order::kChangePrecision) {
        options.precision = sheet.take<Precision>();
        // Rank 0 waits, because its next plan counts on this memory.
        ranks.together([&] {
          follower.reset();
          model.reset();
        });
      } else {
        follower.reset();
        model.reset();
        sheet.take<SharedOptions>().apply_to(options);
        ranks.together(
            [&] { model = std::make_unique<LoadedModel>(locate_model(model_name), options); });
        model->agree_with_ranks();
      }
    } catch (const std::exception& error) {
      // Outside a step, an Error is thrown on all ranks together.
      if (order != Order::kStep && dynamic_cast<const Error*>(&error) != nullptr) continue;
      ranks.abandon(error.what());
      throw;
    }
  }
}

}  // namespace lockstep
