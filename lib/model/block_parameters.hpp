#pragma once

#include "model/module.hpp"
#include "model/sequence_cache.hpp"

namespace peftrun {

// Linear layers that share their input, and so one GEMM. A single name stands for all of them fused.
using LayerNames = std::vector<std::string>;

struct Bias {
  bool is_present = false;
  std::string_view key;  // As Module::bias_key.
};

// The one declaration of a block's parameters. Its parts declare their modules here as they are constructed,
// in the order of a forward pass, and keep the handles.
class BlockParameters {
 public:
  // A norm, a tensor, or some linear layers that share their input.
  struct Handle {
    size_t index = 0;
  };

  // `path` is the block's own, such as "model.layers.3". Names lie within it, unless they start with "/".
  BlockParameters(std::string path, int64_t layer, const NormStyle& norms)
      : path_(std::move(path)), layer_(layer), norms_(norms) {}

  Handle linears(const LayerNames& names, int64_t in, std::vector<int64_t> outs, Module::Part part,
                 const Bias& bias = {});
  Handle norm(std::string_view name, int64_t width) { return norm(name, width, norms_); }
  Handle norm(std::string_view name, int64_t width, const NormStyle& style);
  // Over several streams, each of which is normalized apart.
  Handle stream_norm(std::string_view name, int64_t streams, int64_t width);
  // A small tensor that no adapter changes, by its whole name, such as "linear_attn.conv1d.weight".
  Handle tensor(std::string_view name, std::vector<int64_t> shape);
  // Marks linear layers that compute in float32 whatever the compute type.
  void keep_float32(Handle layers);
  // Marks modules that no gradient reaches.
  void detach(Handle modules);
  // For a tensor that generation keeps of each sequence.
  StateKey state() { return {layer_, states_++}; }

  int64_t layer() const { return layer_; }
  const NormStyle& norms() const { return norms_; }
  const Modules& operator[](Handle handle) const { return groups_[handle.index]; }
  const std::vector<Modules>& groups() const { return groups_; }  // By handle.

  // Gives a bias to the modules that this key of config.json switches.
  void enable_bias(std::string_view key);

 private:
  std::string path_of(std::string_view name) const;

  std::string path_;
  int64_t layer_;
  NormStyle norms_;
  std::vector<Modules> groups_;
  int states_ = 0;
};

}  // namespace peftrun
