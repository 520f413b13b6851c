#pragma once

#include <functional>
#include <memory>

#include "model/modules.hpp"
#include "ops/linear.hpp"
#include "ops/norm.hpp"

namespace peftrun {

// As attention(), for tokens that also see keys and values from earlier passes.
using CachedAttention = std::function<Tensor(int layer, const Tensor& qkv, const RotaryTable& rotary)>;

// What every block needs to know of a micro-batch, besides its hidden states.
struct BatchContext {
  Sequences sequences;
  Tensor positions;
  std::vector<RotaryTable> rotary;         // For each of the model's ropes.
  Tensor token_keys;                       // For dropout; undefined in evaluation.
  std::shared_ptr<RouterBalance> balance;  // Null unless the routers' auxiliary loss is wanted.
  CachedAttention cached_attention;        // Empty except in generation.
  bool recomputing = false;                // If so, a block is run for its graph, and its output is not read.
  // As a PackedBatch's. Only attention sees the places; all else is computed once for a token.
  Tensor token_at_place;
  Tensor place_of_token;

  Tensor to_places(const Tensor& rows) const {
    return token_at_place.defined() ? rows.index_select(0, token_at_place) : rows;
  }
  Tensor to_tokens(const Tensor& rows) const {
    return place_of_token.defined() ? rows.index_select(0, place_of_token) : rows;
  }
};

// What is attached to a module. Any part may be empty.
struct Attachment {
  LinearAdapter* linear = nullptr;
  VectorAdapter gain;  // Of a norm.
  VectorAdapter bias;
};

using AdapterLookup = std::function<Attachment(const Module&)>;

// The blocks of a decoder of any family. It holds weights' names only, and knows nothing of ranks.
class Decoder {
 public:
  // The adapters must outlive it.
  Decoder(const ModelSpec& spec, const Compute& compute, const AdapterLookup& adapters);

  // `boundaries` and `positions` are a PackedBatch's. In generation an example may start past position 0.
  BatchContext context(const std::vector<int32_t>& boundaries, const std::vector<int64_t>& positions,
                       Tensor token_keys) const;

  // hidden: [tokens, width]. The first block takes the embedding's rows as they are, and the last block's
  // output has passed the final norm.
  Tensor block_forward(int layer, const Tensor& hidden, const BatchContext& batch,
                       const WeightSource& weights) const;

 private:
  using Linears = std::vector<LinearLayer>;
  using Norms = std::vector<NormLayer>;

  struct Mlp {
    Linears in;
    Linears out;
  };

  // As BlockModules.
  struct Block {
    NormLayer attention_norm;
    Linears qkv;
    Norms qk_norms;
    Linears attention_out;
    Norms attention_out_norm;
    NormLayer mlp_norm;
    Linears router;
    std::vector<Mlp> mlps;
    Norms mlp_out_norm;
  };

  Tensor enter(const Tensor& embedded, const BatchContext& batch, const WeightSource& weights) const;
  Tensor attend(int layer, const Tensor& x, const BatchContext& batch, const WeightSource& weights) const;
  Tensor feed_forward(int layer, const Tensor& x, const BatchContext& batch,
                      const WeightSource& weights) const;

  ModelSpec spec_;
  Compute compute_;
  std::vector<Block> blocks_;
  NormLayer final_norm_;
};

}  // namespace peftrun
