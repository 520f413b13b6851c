#include "config/dialects/dpo_keys.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace peftrun::config {

std::vector<std::string> translate_dpo_losses(Keys& keys, const std::string& prefix, Translation& out) {
  const Entry losses = keys.take(prefix + "loss_type");
  out.copy("dpo.loss", losses);
  for (const std::string name : {"loss_weights", "ld_alpha"}) {
    // At 1, either is as good as unset.
    if (const Entry given = keys.take(prefix + name); given && !is_number(given->node(), 1))
      out.copy("dpo." + name, given);
  }
  return texts_of(losses);
}

void translate_dpo_smoothing(Keys& keys, std::string_view name, const std::vector<std::string>& losses,
                             Translation& out) {
  const Entry smoothing = keys.take(name);
  if (!smoothing || is_off(smoothing->node())) return;
  const auto is_smoothed = [](const std::string& loss) {
    return is_listed(loss, "robust exo_pair udpo aot aot_unpaired");
  };
  if (std::ranges::any_of(losses, is_smoothed)) return out.copy("dpo.label_smoothing", smoothing);
  keys.pass_over(smoothing);
  out.notices.push_back(fmt::format(
      "TRL's trainer ignores {} for this loss; to apply it, pass it as dpo.label_smoothing", name));
}

}  // namespace peftrun::config
