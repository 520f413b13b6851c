#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include "config/objectives/dpo.hpp"
#include "fake_engine.hpp"
#include "objective/objective.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::WithinAbs;

// One pair, with answers of 2 and 5 labels, whose log-probabilities under the reference model are -10 and
// -20.
struct OnePair final : FakeEngine {
  OnePair(const DpoConfig& config, double chosen, double rejected) : policy(by_label(chosen, rejected)) {
    const std::vector<int32_t> ids(9);
    pairs.add({ids, ids, 3});
    ObjectiveSections sections;
    sections.get<DpoConfig>() = config;
    objective = objective_kind("dpo").make({sections, pairs});
    loss = compute();
  }

  static Tensor by_label(double chosen, double rejected) {
    return upload(std::vector{0.0, chosen, 0.0, 0.0, rejected, 0.0, 0.0}, at::kCPU);
  }
  double compute() { return objective->compute(*this, every_example(pairs)).loss; }

  void run(const Request& request, const LossFunction& function) override {
    reference_runs += request.with_reference ? 1 : 0;
    derivatives = function({pack(pairs, request.examples, Slots{0}, 0), policy,
                            request.with_reference ? by_label(-10, -20) : Tensor()});
  }

  Tensor policy;
  Dataset pairs;
  std::unique_ptr<Objective> objective;
  int reference_runs = 0;
  Tensor derivatives;
  double loss = 0;
};

double loss_at(const DpoConfig& config, double chosen, double rejected) {
  return OnePair(config, chosen, rejected).loss;
}

TEST_CASE("DPO's reference model scores a pair once") {
  OnePair pair({.beta = 0.1}, -9, -21);
  CHECK(pair.compute() == pair.loss);
  CHECK(pair.reference_runs == 1);
}

TEST_CASE("DPO's losses have their known values") {
  CHECK_THAT(loss_at({.beta = 0.1}, -10, -20), WithinAbs(0.693147, 1e-6));
  CHECK_THAT(loss_at({.beta = 0.1}, -9, -21), WithinAbs(0.598139, 1e-6));
  CHECK_THAT(loss_at({.beta = 0.1, .label_smoothing = 0.1}, -9, -21), WithinAbs(0.618139, 1e-6));
  CHECK_THAT(loss_at({.beta = 0.1}, -100'010, -20), WithinAbs(10'000, 1e-6));
  CHECK_THAT(loss_at({.beta = 0.1, .losses = {DpoLoss::kIpo}}, -10, -20), WithinAbs(25, 1e-9));
  CHECK_THAT(loss_at({.beta = 0.1, .losses = {DpoLoss::kIpo}}, -8, -25), WithinAbs(9, 1e-9));
}

TEST_CASE("DPO's derivatives are those of its loss") {
  const DpoConfig config = GENERATE(DpoConfig{.beta = 0.3}, DpoConfig{.beta = 0.3, .label_smoothing = 0.2},
                                    DpoConfig{.beta = 0.3, .losses = {DpoLoss::kIpo}});
  constexpr double kStep = 1e-4;
  const Tensor derivatives = OnePair(config, -7, -22).derivatives;
  const auto difference_quotient = [&](double chosen, double rejected) {
    return (loss_at(config, -7 + chosen, -22 + rejected) - loss_at(config, -7 - chosen, -22 - rejected)) /
           (2 * kStep);
  };
  CHECK_THAT(derivatives[1].item<double>(), WithinAbs(difference_quotient(kStep, 0), 1e-8));
  CHECK_THAT(derivatives[2].item<double>(), WithinAbs(difference_quotient(0, kStep), 1e-8));
}

}  // namespace
}  // namespace peftrun
