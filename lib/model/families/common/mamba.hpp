#pragma once

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "model/mixers/mamba2.hpp"
#include "model/transformer.hpp"

// Families with Mamba-2, which spell its sizes in two ways.
namespace peftrun::families {

constexpr int64_t kMostMambaSize = 4096;  // Of heads, groups, a head and a state.

inline void check_mamba_activation(const JsonFields& config, const std::string& key) {
  const std::string name = config.text(key).value_or("silu");
  if (name != "silu" && name != "swish")
    throw config.error(key, "is not silu, which Mamba-2's convolution needs; use a model with silu");
}

inline int64_t read_mamba_groups(const JsonFields& config, const std::string& key, int64_t fallback,
                                 int64_t heads) {
  const int64_t groups = config.count(key).value_or(fallback);
  if (heads % groups != 0)
    throw config.error(key, fmt::format("is {}; make it divide Mamba-2's {} heads", groups, heads));
  return groups;
}

inline void read_step_limits(const JsonFields& config, const std::string& key, Mamba2Config& mamba) {
  if (!config.has(key)) return;
  const Json limits = config[key].as_list();
  // transformers writes infinity as an object.
  const auto value = [](const Json& limit) {
    if (limit.is_number()) return limit.get<double>();
    return limit == Json{{"__float__", "Infinity"}} ? std::numeric_limits<double>::infinity() : -1;
  };
  config[key].expect(limits.size() == 2, "a list of the least step and the largest");
  mamba.least_step = value(limits[0]);
  mamba.most_step = value(limits[1]);
  config[key].expect(
      mamba.least_step >= 0 &&
          mamba.least_step <= std::min<double>(mamba.most_step, std::numeric_limits<float>::max()),
      "two numbers from 0 up, the least step first");
}

// As Bamba spells it, and Granite and Falcon-H1 after it. All heads together have `width`, or by default a
// multiple of the hidden size.
inline Mamba2Config read_bamba_mixer(const Transformer& model, const JsonFields& config,
                                     std::optional<int64_t> width = {}) {
  check_mamba_activation(config, "hidden_act");
  const int64_t inner = width ? *width : config.count("mamba_expand").value_or(2) * model.spec.hidden;
  const int64_t heads = read_at_most(config, "mamba_n_heads", 128, kMostMambaSize);
  const bool is_derived = config.is_text("mamba_d_head") && config.text("mamba_d_head") == "auto";
  const int64_t head_size = is_derived ? inner / heads : config.count("mamba_d_head").value_or(inner / heads);
  if (heads * head_size != inner || head_size > kMostMambaSize) {
    throw config.error("mamba_d_head",
                       fmt::format("comes to {}; make it at most {}, and let the {} heads fill "
                                   "Mamba-2's width of {}",
                                   head_size, kMostMambaSize, heads, inner));
  }
  const Bias bias{model.read_flag("mamba_proj_bias", false), "mamba_proj_bias"};
  Mamba2Config mamba{.hidden = model.spec.hidden,
                     .shape = {.heads = heads,
                               .groups = read_mamba_groups(config, "mamba_n_groups", 1, heads),
                               .head_size = head_size,
                               .state_size = read_at_most(config, "mamba_d_state", 256, kMostMambaSize)},
                     .conv_width = read_at_most(config, "mamba_d_conv", 4, 4),
                     .has_conv_bias = model.read_flag("mamba_conv_bias", true),
                     .in_bias = bias,
                     .out_bias = bias};
  read_step_limits(config, "time_step_limit", mamba);
  return mamba;
}

}  // namespace peftrun::families
