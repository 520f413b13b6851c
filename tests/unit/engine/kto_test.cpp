#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <map>
#include <numeric>

#include "config/objectives/kto.hpp"
#include "config/sections/train.hpp"
#include "fake_engine.hpp"
#include "objective/objective.hpp"
#include "planner/data_shape.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::WithinAbs;

// Example i is the prompt i and the answer 10 + i. The second is bad. The reference model gives every answer
// -5, and the policy adds `log_ratios`, by prompt and answer.
struct ThreeAnswers final : FakeEngine {
  explicit ThreeAnswers(KtoLoss loss) {
    for (const int32_t i : {0, 1, 2})
      answers.add({std::vector{i, 10 + i}, std::vector{kIgnoreLabel, 10 + i}, 0,
                   i == 1 ? Feedback::kBad : Feedback::kGood});
    ObjectiveSections sections;
    sections.get<KtoConfig>() = {.beta = 0.5, .desirable_weight = 1, .undesirable_weight = 2, .loss = loss};
    objective = objective_kind("kto").make({sections, answers});
  }

  Scores compute(const std::vector<int64_t>& examples = {0, 1, 2}) {
    return objective->compute(*this, examples);
  }

  void run(const Request& request, const LossFunction& function) override {
    ++runs;
    reference_runs += request.with_reference ? 1 : 0;
    Slots slots(request.examples.size());
    std::iota(slots.begin(), slots.end(), 0);
    std::vector<double> policy;
    for (const int64_t index : request.examples) {
      const std::span<const int32_t> ids = request.dataset[index].input_ids;
      policy.push_back(log_ratios[{ids[0], ids[1]}] - 5);
    }
    derivatives =
        function({pack(request.dataset, request.examples, slots, 0), upload(policy, at::kCPU),
                  request.with_reference ? upload(std::vector(policy.size(), -5.0), at::kCPU) : Tensor()});
  }

  std::map<std::pair<int32_t, int32_t>, double> log_ratios{{{0, 10}, 3}, {{1, 11}, -1}, {{2, 12}, 1},
                                                           {{0, 12}, 4}, {{1, 10}, -2}, {{2, 11}, 1}};
  Dataset answers;
  std::unique_ptr<Objective> objective;
  int runs = 0;
  int reference_runs = 0;
  Tensor derivatives;
};

TEST_CASE("KTO's losses have their known values") {
  ThreeAnswers kto(KtoLoss::kKto);
  const Scores scores = kto.compute();
  CHECK(scores["kl"] == 1);
  CHECK(scores["reward_margin"] == 1.5);
  CHECK_THAT(scores.loss, WithinAbs((0.268941 + 2 * 0.268941 + 0.5) / 3, 1e-6));

  const double without_kl = (0.182426 + 2 * 0.377541 + 0.377541) / 3;
  kto.log_ratios[{0, 12}] = -4;
  CHECK_THAT(kto.compute().loss, WithinAbs(without_kl, 1e-6));
  ThreeAnswers apo(KtoLoss::kApoZero);
  CHECK_THAT(apo.compute().loss, WithinAbs(without_kl, 1e-6));
  CHECK(apo.runs == 1);

  kto.log_ratios[{0, 12}] = NAN;
  CHECK(std::isnan(kto.compute().loss));
}

TEST_CASE("KTO's derivatives are those of its loss") {
  constexpr double kStep = 1e-4;
  ThreeAnswers kto(GENERATE(KtoLoss::kKto, KtoLoss::kApoZero));
  for (const int32_t i : {0, 1, 2}) {
    const auto loss_after = [&](double change) {
      kto.log_ratios[{i, 10 + i}] += change;
      return 3 * kto.compute().loss;
    };
    const double above = loss_after(kStep);
    const double below = loss_after(-2 * kStep);
    loss_after(kStep);
    CHECK_THAT(kto.derivatives[i].item<double>(), WithinAbs((above - below) / (2 * kStep), 1e-8));
  }
}

TEST_CASE("KTO's reference model runs again only for other mismatches") {
  ThreeAnswers kto(KtoLoss::kKto);
  const double loss = kto.compute().loss;
  CHECK(kto.compute().loss == loss);
  CHECK(kto.reference_runs == 2);
  kto.compute({2, 1, 0});
  CHECK(kto.reference_runs == 3);
}

TEST_CASE("a mismatched sequence is planned for, though it is longer than any example") {
  Datasets data{.max_length = 150};
  for (const int64_t prompt : {99, 1}) {
    std::vector<int32_t> labels(100);
    std::fill_n(labels.begin(), prompt, kIgnoreLabel);
    data.train.add({labels, labels, 0, Feedback::kGood});
  }
  data.eval = data.train;
  const TrainConfig config{.batch_size = 2, .epochs = GENERATE(1.0, 1e6)};
  DataShape shape = DataShape::of(data, config, /*shuffle=*/true);
  CHECK(shape.train.longest == 100);
  shape.add_mismatches(data, config, /*shuffle=*/true);
  CHECK(shape.train.longest == 150);
  CHECK(shape.eval.steps.back().front().lengths.tokens() == 150);
}

}  // namespace
}  // namespace peftrun
