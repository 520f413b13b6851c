#include <ATen/ops/zeros.h>

#include <cmath>

#include "objective/objective.hpp"

namespace peftrun::objectives {
namespace {

// Cross-entropy, as the mean over all labels of the examples together.
class Sft final : public Objective {
 public:
  explicit Sft(const Dataset& dataset) : dataset_(dataset) {}

  Task prepare(Engine& engine, std::span<const int64_t> examples) override {
    const auto labels = static_cast<double>(count_tokens(dataset_, examples).labels);
    const Tensor sum = at::zeros({1}, at::TensorOptions(engine.device()).dtype(at::kDouble));
    const auto loss = [sum](const MicroBatchOutput& output) {
      sum.sub_(output.log_probs.sum(at::kDouble));
      return output.log_probs.new_full(output.log_probs.sizes(), -1);
    };
    const auto finish = [&engine, sum, labels] {
      engine.all_reduce(sum);
      return Scores{sum.item<double>() / labels};
    };
    return {{{.dataset = dataset_, .examples = examples, .normalizer = labels}, loss}, finish};
  }

 private:
  const Dataset& dataset_;
};

}  // namespace

ObjectiveKind sft() {
  return {
      .make = [](const ObjectiveInputs& inputs) -> std::unique_ptr<Objective> {
        return std::make_unique<Sft>(inputs.dataset);
      },
      .figures =
          [](const Scores& scores) { return std::vector<Figure>{{"perplexity", std::exp(scores.loss), 2}}; }};
}

}  // namespace peftrun::objectives
