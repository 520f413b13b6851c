#include "comm/placement/cores.hpp"
#include "commands.hpp"
#include "core/strings.hpp"

namespace peftrun {

void run_merge(const MergeRequest& request, World& world) {
  const std::string summary = merge_adapter(request, claim_cores(world), world);
  if (world.is_root()) fmt::print("{}", escape_controls(summary));
}

}  // namespace peftrun
