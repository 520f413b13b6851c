#include "adapter/setup/init_settings.hpp"

#include <algorithm>
#include <cmath>

#include "adapter/kinds.hpp"
#include "config/sections/adapter.hpp"
#include "core/console/log.hpp"

namespace peftrun {

void check_init(const AdapterRequest& request, const Modules& targets) {
  const AdapterConfig& adapter = request.adapter;
  constexpr double kDefaultRho = 2;  // A printed config has it, whatever its init.
  if (adapter.init != AdapterInit::kEva && adapter.eva_rho != kDefaultRho)
    log::info("{} is used only by adapter.init: eva", describe_key(request.origins, "adapter.eva_rho"));
  if (adapter.init == AdapterInit::kDefault) return;
  const std::string place = describe_key(request.origins, "adapter.init");
  if (const AdapterKind& kind = kind_of(adapter.type); !kind.has_rank)
    throw InputError("{}: {} has no A and B to initialize; remove the setting", place, kind.title);
  if (const auto found = std::ranges::find_if(targets, &Module::spans_vocabulary); found != targets.end()) {
    throw InputError(
        "{}: it initializes only the blocks' linear layers, and adapter.targets names {}; take that out, or "
        "move it to adapter.modules_to_save",
        place, found->path);
  }
}

AdapterConfig widen_for_init(AdapterConfig adapter) {
  if (adapter.init == AdapterInit::kDefault) return adapter;
  const auto rank = static_cast<double>(adapter.rank);
  // A half goes to the even number, as in PEFT.
  const double wide = std::nearbyint(rank * (adapter.init == AdapterInit::kEva ? adapter.eva_rho : 2));
  adapter.alpha *= adapter.rslora ? std::sqrt(wide / rank) : wide / rank;
  adapter.rank = static_cast<int64_t>(wide);
  return adapter;
}

}  // namespace peftrun
