#pragma once

#include <memory>
#include <vector>

#include "model/sublayer.hpp"

namespace peftrun {

// Mixers that read the same input, and whose outputs are summed. At most one may keep keys and values.
class ParallelMixers final : public Mixer {
 public:
  struct Branch {
    std::shared_ptr<const Mixer> mixer;
    double input_scale = 1;
    double output_scale = 1;
  };

  ParallelMixers(int64_t hidden, std::vector<Branch> branches)
      : hidden_(hidden), branches_(std::move(branches)) {}

  const std::vector<Branch>& branches() const { return branches_; }

  Tensor forward(const Tensor& x, const BlockCall& call) const override;
  CacheShape cache_shape() const override;
  Flops flops() const override;
  void count_memory(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  int64_t hidden_;
  std::vector<Branch> branches_;
};

}  // namespace peftrun
