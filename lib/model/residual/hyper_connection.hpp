#pragma once

#include <string>

#include "model/residual/connection.hpp"

namespace peftrun {

struct HyperConnectionConfig {
  int64_t hidden = 0;
  int64_t streams = 0;
  int64_t rank = 0;   // Of the gates that read.
  std::string name;   // Its module, such as "attn_hyper_connection".
  bool joins = true;  // The one before lm_head only reads.
};

// A connection to a residual of several streams, [tokens, streams * hidden]. The half reads the mean of the
// normed streams, under a low-rank gate for each feature, and its output joins each stream under one weight.
class HyperConnection final : public Connection {
 public:
  static Make maker(HyperConnectionConfig config);
  HyperConnection(BlockParameters& parameters, HyperConnectionConfig config);

  Reading read(const PendingSum& residual, const BlockCall& call) const override;
  PendingSum join(const Tensor& output, const Tensors& carried, const BlockCall& call) const override;
  bool reads_output() const override { return true; }
  Flops flops() const override;
  void count_read(const BlockParameters& parameters, bool is_new, MemoryLedger& ledger) const override;
  void count_join(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  HyperConnectionConfig config_;
  int64_t width_;  // Of all streams.
  BlockParameters::Handle norm_;
  BlockParameters::Handle down_;  // With the layer that gives the output's weights.
  BlockParameters::Handle up_;
};

}  // namespace peftrun
