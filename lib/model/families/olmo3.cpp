#include "model/families/common/olmo.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_olmo3(const Family& family, const JsonFields& config) {
  Transformer model = read_olmo(family, config);
  model.rope = {.theta = 5e5, .local_theta = 5e5};
  model.read_sliding_window(4096);
  model.set_full_attention_period(4);
  model.read_layer_types();
  return model.build();
}

}  // namespace

Family olmo3() { return {.read = read_olmo3}; }

}  // namespace peftrun::families
