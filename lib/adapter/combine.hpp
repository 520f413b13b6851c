#pragma once

#include "adapter/adapter.hpp"

namespace peftrun {

// Makes one adapter, for the original base, of the frozen adapters and the trained one on top. A chain of
// LoRA and DoRA is exactly one of the summed rank; with SSF in it, the result is SSF with a low-rank part.
class Combiner {
 public:
  // Throws InputError if no single adapter can hold the chain. Both must outlive it.
  Combiner(const AdapterSpec& trained, const FrozenModel& frozen);

  AdapterType type() const { return combined_.type; }

  // If so, add_block() must see each unit of every block before finish().
  bool needs_base() const { return is_chain_; }
  void add_block(int64_t layer, const Adapter& adapter, const WeightSource& weights, const Compute& compute);

  AdapterSpec finish(const Adapter& adapter);

 private:
  bool has_frozen_effect(const Module& module) const;
  bool is_saved_whole(const Module& module) const;
  LazyChange whole_weight(const Module& module, const Change& trained) const;
  LazyChange some_rows(const Module& module, const Change& trained) const;
  void add_bias(const Module& module, const Change& trained, LazyChange& combined) const;
  void add_idle_target();

  const AdapterSpec& trained_;
  const FrozenModel& frozen_;
  bool is_chain_ = false;  // Whether any linear layer has frozen terms.
  AdapterSpec combined_;
};

}  // namespace peftrun
