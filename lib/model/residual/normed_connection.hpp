#pragma once

#include "model/residual/connection.hpp"

namespace peftrun {

// How half of a block joins the residual: as `branch` times its output, plus `residual` times that.
struct ResidualScales {
  double branch = 1;
  double residual = 1;
};

struct NormedConnectionConfig {
  int64_t hidden = 0;
  std::string_view pre_norm;  // Either is empty for none.
  std::string_view post_norm;
  std::optional<float> post_norm_epsilon;
  ResidualScales scales;
};

// The usual connection, to a residual of one stream: a norm before the half, after it, or both.
class NormedConnection final : public Connection {
 public:
  NormedConnection(BlockParameters& parameters, const NormedConnectionConfig& config,
                   const std::function<void()>& declare_half);

  Reading read(const PendingSum& residual, const BlockCall& call) const override;
  PendingSum join(const Tensor& output, const Tensors& carried, const BlockCall& call) const override;
  bool reads_output() const override { return post_norm_.has_value(); }
  Flops flops() const override { return {}; }
  void count_read(const BlockParameters& parameters, bool is_new, MemoryLedger& ledger) const override;
  void count_join(const BlockParameters& parameters, MemoryLedger& ledger) const override;

 private:
  int64_t hidden_;
  ResidualScales scales_;
  std::optional<BlockParameters::Handle> pre_norm_;
  std::optional<BlockParameters::Handle> post_norm_;
};

}  // namespace peftrun
