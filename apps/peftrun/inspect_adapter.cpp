#include "adapter/inspect/inspection.hpp"
#include "adapter/inspect/repair.hpp"
#include "adapter/peft/other_formats.hpp"
#include "commands.hpp"
#include "core/console/log.hpp"
#include "merge/merge.hpp"

namespace peftrun {

void run_inspect_adapter(const InspectOptions& options, World& world) {
  world.phase("inspect", [&] {
    if (!world.is_root()) return;
    Hub hub;
    StoredAdapter adapter = StoredAdapter::read(hub.fetch({options.adapter, "", Content::kAdapter}));
    if (!describe_other_format(adapter.folder) && !fs::exists(fs::symlink_status(adapter.weights_file)) &&
        !fs::exists(adapter.folder / kAdapterConfigFile)) {
      throw InputError("{}: it has no {} and no adapter weights; give an adapter's folder", options.adapter,
                       kAdapterConfigFile);
    }
    const std::optional<ModelSpec> base =
        options.base ? std::optional(read_model_spec(hub.fetch(base_of(adapter, *options.base, hub))))
                     : std::nullopt;
    if (base) adapter.check_fit(*base);

    // After a repair, the report and the exit code are the copy's.
    if (options.repair) {
      repair_adapter(adapter, *options.repair, options.settings, base ? &*base : nullptr);
      log::info("wrote a clean copy to {}; the original had {} problems", *options.repair,
                adapter.problems.size());
      adapter = StoredAdapter::read(*options.repair);
    }
    fmt::print("{}", options.json ? inspection_json(adapter) : inspection_text(adapter));
    if (!adapter.is_sound())
      throw RunError("{} cannot be used as it is; the report says why", options.adapter);
  });
}

}  // namespace peftrun
