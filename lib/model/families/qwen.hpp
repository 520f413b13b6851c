#pragma once

#include "model/transformer.hpp"

namespace peftrun::families {

// Under use_sliding_window, the blocks from max_window_layers on have the window.
inline void read_qwen_window(Transformer& model, const JsonFields& config) {
  if (model.read_flag("use_sliding_window", false)) model.read_sliding_window(4096);
  const double first = config.or_default(&JsonFields::number, "max_window_layers", 28).value_or(0);
  for (int64_t layer = 0; layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = static_cast<double>(layer) >= first;
  model.read_layer_types();
}

}  // namespace peftrun::families
