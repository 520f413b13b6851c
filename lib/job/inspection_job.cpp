#include "job/inspection_job.hpp"

#include "adapter/inspect/repair.hpp"
#include "adapter/peft/other_formats.hpp"
#include "core/console/log.hpp"
#include "merge/merge.hpp"

namespace peftrun {

StoredAdapter inspect_adapter(const InspectionRequest& request) {
  Hub hub;
  StoredAdapter adapter = StoredAdapter::read(hub.fetch({request.adapter, "", Content::kAdapter}));
  if (!describe_other_format(adapter.folder) && !fs::exists(fs::symlink_status(adapter.weights_file)) &&
      !fs::exists(adapter.folder / kAdapterConfigFile)) {
    throw InputError("{}: it has no {} and no adapter weights; give an adapter's folder", request.adapter,
                     kAdapterConfigFile);
  }
  const std::optional<ModelSpec> base =
      request.base ? std::optional(read_model_spec(hub.fetch(base_of(adapter, *request.base, hub))))
                   : std::nullopt;
  if (base) adapter.check_fit(*base);

  if (request.repair) {
    repair_adapter(adapter, *request.repair, request.settings, base ? &*base : nullptr);
    log::info("wrote a clean copy to {}; the original had {} problems", *request.repair,
              adapter.problems.size());
    adapter = StoredAdapter::read(*request.repair);
  }
  return adapter;
}

}  // namespace peftrun
