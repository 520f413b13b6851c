#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>

#include "config/objectives/dpo.hpp"
#include "config/objectives/orpo.hpp"
#include "config/objectives/simpo.hpp"
#include "fake_engine.hpp"
#include "objective/objective.hpp"

namespace peftrun::pair_losses {
namespace {

using Catch::Matchers::WithinAbs;
using Values = std::vector<double>;

// A log-probability for each token of three pairs, each in a micro-batch of its own. Every side has a prompt
// of two tokens, and the answers have 2 and 3, 3 and 1, and 1 and 1.
constexpr std::array<std::array<int64_t, 2>, 3> kAnswers{{{2, 3}, {3, 1}, {1, 1}}};
const Values kPolicy{0,     -2.0,  -0.5, -1.5, 0,    -2.0, -1.0, -2.5, -0.25, 0,    -1.0, -3.0,
                     -0.75, -1.25, 0,    -1.0, -0.5, 0,    -4.0, -2.0, 0,     -4.0, -3.5};
const Values kReference{0,     -2.0, -1.0, -2.5, 0,    -2.0, -0.5, -1.0,  -1.5, 0,    -1.0, -1.0,
                        -1.75, -1.0, 0,    -1.0, -2.5, 0,    -4.0, -2.75, 0,    -4.0, -0.5};

struct ThreePairs final : FakeEngine {
  template <typename Config>
  ThreePairs(const char* name, const Config& config, Values log_probs = kPolicy)
      : policy(std::move(log_probs)) {
    int32_t next = 0;  // A token's id is its index in those lists.
    for (const auto& answers : kAnswers) {
      std::vector<int32_t> ids;
      std::vector<int32_t> labels;
      for (const int64_t length : answers) {
        for (int64_t position = 0; position < 2 + length; ++position, ++next) {
          ids.push_back(next);
          labels.push_back(position < 2 ? kIgnoreLabel : next);
        }
      }
      pairs.add({ids, labels, 2 + answers[0]});
    }
    ObjectiveSections sections;
    sections.get<Config>() = config;
    objective = objective_kind(name).make({sections, pairs});
    scores = compute();
  }

  Scores compute() { return objective->compute(*this, every_example(pairs)); }

  void run(const Request& request, const LossFunction& function) override {
    reference_runs += request.with_reference ? 1 : 0;
    for (int64_t slot = 0; slot < pairs.size(); ++slot) {
      const PackedBatch batch = pack(request.dataset, request.examples, Slots{slot}, 0);
      const Tensor tokens = upload(batch.label_ids, at::kCPU);
      const auto pick = [&](const Values& values) {
        return upload(values, at::kCPU).index_select(0, tokens);
      };
      const Tensor result =
          function({batch, pick(policy), request.with_reference ? pick(kReference) : Tensor()});
      for (int64_t i = 0; result.defined() && i < result.numel(); ++i)
        derivatives[batch.label_ids[i]] = result[i].item<double>() / request.normalizer;
    }
  }

  Values policy;
  Values derivatives = Values(kPolicy.size());
  Dataset pairs;
  std::unique_ptr<Objective> objective;
  int reference_runs = 0;
  Scores scores;
};

// The derivatives are held to difference quotients of the loss.
template <typename Config>
void check_loss(const char* name, const Config& config, double expected) {
  constexpr double kStep = 1e-5;
  const ThreePairs step(name, config);
  CHECK_THAT(step.scores.loss, WithinAbs(expected, 1e-5 * std::max(1.0, expected)));
  for (size_t token = 0; token < kPolicy.size(); ++token) {
    const auto loss_at = [&](double shift) {
      Values shifted = kPolicy;
      shifted[token] += shift;
      return ThreePairs(name, config, shifted).scores.loss;
    };
    CAPTURE(token);
    CHECK_THAT(step.derivatives[token], WithinAbs((loss_at(kStep) - loss_at(-kStep)) / (2 * kStep), 1e-7));
  }
}

bool is_finite(const ThreePairs& step) {
  return std::isfinite(step.scores.loss) &&
         std::ranges::all_of(step.derivatives, [](double value) { return std::isfinite(value); });
}

TEST_CASE("DPO's reference model scores a pair once") {
  ThreePairs step("dpo", DpoConfig{.beta = 0.1, .losses = {GENERATE(DpoLoss::kSigmoid, DpoLoss::kAot)}});
  CHECK(step.compute().loss == step.scores.loss);
  CHECK(step.reference_runs == 1);
}

// The expected values here and below are what TRL 1.20's loss functions give for those log-probabilities.
TEST_CASE("each of DPO's losses has its value and derivatives") {
  using enum DpoLoss;
  const auto [loss, smoothing, expected] = GENERATE(table<DpoLoss, double, double>({
      {kSigmoid, 0.0, 0.662583},
      {kIpo, 0.0, 7.152779},
      {kHinge, 0.0, 0.766667},
      {kNcaPair, 0.0, 1.366768},
      {kBcoPair, 0.0, 1.314646},
      {kSppoHard, 0.0, 8.479166},
      {kApoZero, 0.0, 0.934902},
      {kApoDown, 0.0, 0.960855},
      {kDiscopop, 0.0, 0.757841},
      {kSft, 0.0, 1.500000},
      {kSigmoidNorm, 0.0, 0.651822},
      {kUdpo, 0.0, 0.662583},
      {kUdpo, 0.2, 1.281397},
      {kExoPair, 0.2, 0.233423},
      {kRobust, 0.2, 0.570916},
      {kAot, 0.2, 0.675506},
      {kAotUnpaired, 0.2, 0.631306},
  }));
  CAPTURE(loss);
  check_loss("dpo",
             DpoConfig{.beta = 0.3, .losses = {loss}, .label_smoothing = smoothing, .discopop_tau = 0.5},
             expected);
}

TEST_CASE("DPO's losses take another divergence, weights, and a weight for the longer answer's tail") {
  using enum DpoLoss;
  using enum FDivergence;
  check_loss("dpo", DpoConfig{.beta = 0.3, .f_divergence = kForwardKl}, 0.589895);
  check_loss("dpo", DpoConfig{.beta = 0.3, .f_divergence = kJensenShannon}, 0.618240);
  check_loss("dpo", DpoConfig{.beta = 0.3, .f_divergence = kAlpha, .f_alpha = 0.25}, 0.579809);
  check_loss("dpo", DpoConfig{.beta = 0.3, .f_divergence = kAlpha, .f_alpha = 1}, 0.662583);
  check_loss("dpo",
             DpoConfig{.beta = 0.3,
                       .losses = {kSigmoid, kAot, kSft},
                       .loss_weights = {0.8, 0.2, 1.5},
                       .label_smoothing = 0.2,
                       .ld_alpha = 0.25},
             2.918247);
}

TEST_CASE("DPO's sigmoid loss is smoothed, which TRL's is not") {
  const auto loss = [](double z) { return 0.8 * std::log1p(std::exp(-z)) + 0.2 * std::log1p(std::exp(z)); };
  check_loss("dpo", DpoConfig{.beta = 0.3, .label_smoothing = 0.2},
             (loss(0.3 * 2.25) + loss(0.3 * -3.25) + loss(0.3 * 3.75)) / 3);
}

TEST_CASE("DPO's losses stay finite far from the reference model") {
  using enum DpoLoss;
  Values far = kPolicy;
  far[GENERATE(2, 6)] = -1e5;
  const DpoConfig config{.beta = 0.3,
                         .losses = {kSigmoid, kExoPair, kUdpo, kDiscopop, kRobust, kNcaPair, kAotUnpaired},
                         .label_smoothing = 0.1,
                         .discopop_tau = 0.05};
  CHECK(is_finite(ThreePairs("dpo", config, far)));
}

TEST_CASE("ORPO has its value and derivatives") {
  check_loss("orpo", OrpoConfig{.beta = 0.3}, 2.051470);
  check_loss("orpo", OrpoConfig{.beta = 0.3, .sft_on = OrpoSft::kAnswer}, 1.829248);
}

TEST_CASE("ORPO pushes down a rejected answer that the model is sure of") {
  Values sure = kPolicy;
  sure[16] = sure[19] = 0;
  const ThreePairs step("orpo", OrpoConfig{.beta = 0.3}, sure);
  CHECK(is_finite(step));
  CHECK(step.derivatives[16] > 0);
  CHECK(step.derivatives[19] < 0);
}

TEST_CASE("SimPO has its value and derivatives") {
  check_loss("simpo", SimpoConfig{.beta = 2, .gamma = 0.5}, 1.220841);
  check_loss("simpo",
             SimpoConfig{.beta = 2, .gamma = 1, .label_smoothing = 0.1, .sft_weight = 0.5, .alpha = -0.25},
             2.108804);
}

}  // namespace
}  // namespace peftrun::pair_losses
