#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "model/sublayer.hpp"

namespace peftrun {

// The residual after half of a block: the sum of these two, which the next reader can fuse with its norm.
struct PendingSum {
  Tensor update;
  Tensor residual;  // Undefined if it is in `update` already.

  Tensor sum() const { return residual.defined() ? update.add(residual) : update; }
};

// How half of a block reads the residual, and how its output joins it.
class Connection {
 public:
  // It calls `declare_half` once, between declaring the modules that read and those that join.
  using Make = std::function<std::shared_ptr<const Connection>(BlockParameters&,
                                                               const std::function<void()>& declare_half)>;
  struct Reading {
    Tensor input;     // [tokens, hidden]
    Tensors carried;  // For join(): the residual, and whatever else it needs.
  };

  virtual ~Connection() = default;

  virtual Reading read(const PendingSum& residual, const BlockCall& call) const = 0;
  // `carried` may have further tensors at its end.
  virtual PendingSum join(const Tensor& output, const Tensors& carried, const BlockCall& call) const = 0;
  // Whether the backward pass of join() needs the values of `output`.
  virtual bool reads_output() const = 0;

  virtual Flops flops() const = 0;
  // `is_new` says whether the residual was made within the block.
  virtual void count_read(const BlockParameters& parameters, bool is_new, MemoryLedger& ledger) const = 0;
  virtual void count_join(const BlockParameters& parameters, MemoryLedger& ledger) const = 0;
};

}  // namespace peftrun
