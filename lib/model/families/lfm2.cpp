#include "core/units.hpp"
#include "model/families/common/lfm.hpp"

namespace peftrun::families {
namespace {

// As in the first Llama, the MLP's width may follow from that of an MLP without a gate.
int64_t adjusted_lfm2_width(const JsonFields& config, int64_t width) {
  constexpr double kWidest = 1 << 30;
  const std::string key = "block_ffn_dim_multiplier";
  const std::optional<double> multiplier = config.or_default(&JsonFields::positive, key, 1);
  const double scaled = multiplier.value_or(1) * real(2 * width / 3);
  if (scaled < 1 || scaled > kWidest)
    throw config.error(key, fmt::format("makes the MLP {} wide; correct it or the MLP's size", scaled));
  return round_up(static_cast<int64_t>(scaled),
                  multiplier ? config.count("block_multiple_of").value_or(256) : 1);
}

ModelSpec read_lfm2(const Family& family, const JsonFields& config) {
  Transformer model = read_lfm2_blocks(family, config, 12288);
  if (model.read_flag("block_auto_adjust_ff_dim", true))
    model.mlp.width = adjusted_lfm2_width(config, model.mlp.width);
  return model.build();
}

}  // namespace

Family lfm2() { return {.names = lfm_names(), .read = read_lfm2}; }

}  // namespace peftrun::families
