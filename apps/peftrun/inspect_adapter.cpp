#include "adapter/inspect/inspection.hpp"
#include "commands.hpp"

namespace peftrun {

void run_inspect_adapter(const InspectOptions& options, World& world) {
  world.phase("inspect", [&] {
    if (!world.is_root()) return;
    const StoredAdapter adapter = inspect_adapter(options.request);
    fmt::print("{}", options.json ? inspection_json(adapter) : inspection_text(adapter));
    if (!adapter.is_sound())
      throw RunError("{} cannot be used as it is; the report says why", options.request.adapter);
  });
}

}  // namespace peftrun
