#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "adapter/adapted_embeddings.hpp"
#include "adapter/adapted_linear.hpp"
#include "adapter/adapter_spec.hpp"
#include "adapter/frozen_model.hpp"
#include "adapter/parameter_block.hpp"
#include "model/decoder.hpp"

namespace peftrun {

// The adapter that is trained or evaluated, on its device, over any frozen ones. Its tensors live apart from
// the base.
class Adapter {
 public:
  // `seed` keys dropout. Each flat buffer divides into `parts` equal parts.
  Adapter(const AdapterSpec& spec, const FrozenModel& frozen, uint64_t seed, int parts, at::Device device);

  // One for each block, then one for the embedding and lm_head.
  const std::vector<ParameterBlock>& blocks() const { return blocks_; }
  int64_t parameter_count() const;
  // Its current values. Empty for a module that it leaves alone.
  const Change& change(const Module& module) const { return changes_.at(module.path); }
  // What the frozen adapters do to a linear layer.
  RowUpdate frozen_update(const Module& module) const;

  Attachment attachment(const Module& module) const;
  std::optional<AdaptedEmbedding>& embedding() { return embedding_; }
  const std::optional<AdaptedHead>& head() const { return head_; }

  // If so, measure_base() must see each unit of every block before the first pass. `twin` is an adapter over
  // the same frozen ones that has seen the block, so that they are held once.
  bool needs_base() const;
  void measure_base(int64_t layer, const WeightSource& weights, const Compute& compute,
                    const Adapter* twin = nullptr);

  // Call it after writing to the flat buffers.
  void parameters_changed();

 private:
  void allocate(const AdapterSpec& spec, int parts, at::Device device);

  ModelSpec model_;
  bool is_new_;
  std::vector<ParameterBlock> blocks_;
  std::map<std::string, Change> changes_;
  std::map<std::string, std::unique_ptr<AdaptedLinear>> linears_;
  std::optional<AdaptedEmbedding> embedding_;
  std::optional<AdaptedHead> head_;
};

}  // namespace peftrun
