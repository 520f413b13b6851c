#include "comm/placement/cores.hpp"
#include "commands.hpp"
#include "core/strings.hpp"

namespace peftrun {

void run_export(const ExportRequest& request, World& world) {
  const int threads = claim_cores(world);
  world.phase("export", [&] {
    if (world.is_root()) fmt::print("{}", escape_controls(export_gguf(request, threads)));
  });
}

}  // namespace peftrun
