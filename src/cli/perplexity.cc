#include <fmt/format.h>

#include <numbers>

#include "base/exact_math.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace lockstep {
namespace {

struct PrecisionScore {
  PrecisionScore(Precision precision, double mean_loss, const PerplexityReport& report)
      : name(name_of(precision)),
        loss(mean_loss),
        // Damaged weights can give any loss, and JSON has no infinity.
        perplexity(exact_exp(std::min(loss, 700.0))),
        bits_per_byte(loss * report.tokens / report.bytes / std::numbers::ln2) {}

  std::string as_line() const {
    return fmt::format("{:<10}perplexity {:.4f}, {:.4f} nats a token, {:.4f} bits a byte\n", name,
                       perplexity, loss, bits_per_byte);
  }

  std::string as_members() const {
    return fmt::format(R"("precision":"{}","perplexity":{},"loss":{},"bits_per_byte":{})", name,
                       perplexity, loss, bits_per_byte);
  }

  std::string_view name;
  double loss;
  double perplexity;
  double bits_per_byte;
};

std::string perplexity_as_text(const PerplexityReport& report, const PerplexityArguments& given) {
  const PrecisionScore own(given.model.options.precision, report.loss, report);
  std::string text = fmt::format("{} tokens, {} bytes, in {} window{} of up to {}\n{}",
                                 report.tokens, report.bytes, report.windows,
                                 report.windows == 1 ? "" : "s", report.window, own.as_line());
  if (const auto& comparison = report.comparison) {
    const PrecisionScore reference(*given.settings.reference, comparison->loss, report);
    text += reference.as_line() +
            fmt::format("KL({} || {}): mean {:.3g}, largest {:.3g}\nTop-1 agreement: {:.2f}%\n",
                        reference.name, own.name, comparison->kl_divergence,
                        comparison->largest_kl_divergence, 100 * comparison->top1_agreement);
  }
  return text;
}

std::string perplexity_as_json(const PerplexityReport& report, const PerplexityArguments& given) {
  const PrecisionScore own(given.model.options.precision, report.loss, report);
  std::string text =
      fmt::format(R"({{"tokens":{},"bytes":{},"window":{},"windows":{},{})", report.tokens,
                  report.bytes, report.window, report.windows, own.as_members());
  if (const auto& comparison = report.comparison) {
    const PrecisionScore reference(*given.settings.reference, comparison->loss, report);
    text += fmt::format(
        R"(,"reference":{{{}}},"kl_divergence":{},"largest_kl_divergence":{},"top1_agreement":{})",
        reference.as_members(), comparison->kl_divergence, comparison->largest_kl_divergence,
        comparison->top1_agreement);
  }
  return text + "}\n";
}

}  // namespace

int run_perplexity(const PerplexityArguments& arguments) {
  const PerplexityReport report = measure_perplexity(locate_model(arguments.model.resolve()),
                                                     arguments.model.options, arguments.settings);
  print_now(arguments.json ? perplexity_as_json(report, arguments)
                           : perplexity_as_text(report, arguments));
  return 0;
}

}  // namespace lockstep
