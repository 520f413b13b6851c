#pragma once

#include <stdexcept>

#include "engine/engine.hpp"

namespace peftrun {

// One CPU rank at its first step. A test supplies the log-probabilities, in run().
struct FakeEngine : Engine {
  void run_forward(const Request& request, const LossFunction& read) override { run(request, read); }
  std::vector<SampledAnswer> sample(const SampleRequest& /*request*/) override {
    throw std::logic_error("this objective does not sample");
  }
  void all_reduce(const Tensor& /*values*/) override {}
  at::Device device() const override { return at::kCPU; }
  bool has_reference() const override { return true; }
  std::optional<int64_t> step() const override { return 0; }
  bool adds_own_loss() const override { return false; }
};

}  // namespace peftrun
