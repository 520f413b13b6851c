#include "merge/merge.hpp"

#include <algorithm>
#include <sstream>

#include "adapter/peft/trained_base.hpp"
#include "adapter/setup/fit.hpp"
#include "core/console/log.hpp"
#include "core/files/home_folder.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "hub/recorded_commit.hpp"
#include "merge/adapter_base.hpp"
#include "merge/companion_files.hpp"
#include "merge/merged_folder.hpp"
#include "merge/merged_weights.hpp"

namespace peftrun {
namespace {

constexpr double kLeastKept = 0.9;

// The root finds or downloads the files, and the others are told where they are.
fs::path fetch_at_root(World& world, const std::function<fs::path()>& find) {
  return world.from_root(world.phase("check", [&] { return world.is_root() ? find().string() : ""; }));
}

std::optional<at::ScalarType> chosen_dtype(Precision precision) {
  if (precision == Precision::kAuto) return std::nullopt;
  return precision == Precision::kFloat32   ? at::kFloat
         : precision == Precision::kFloat16 ? at::kHalf
                                            : at::kBFloat16;
}

Rounding sum_over_ranks(const Rounding& mine, World& world) {
  Rounding total;
  for (const std::string& text : world.exchange(
           fmt::format("{} {} {}", mine.squared_update, mine.squared_error, mine.error_along_update))) {
    Rounding theirs;
    std::istringstream(text) >> theirs.squared_update >> theirs.squared_error >> theirs.error_along_update;
    total += theirs;
  }
  return total;
}

}  // namespace

Location base_of(const StoredAdapter& adapter, const std::string& name, Hub& hub) {
  Location base{name, "", Content::kConfig};
  if (adapter.config && name == adapter.config->base && !fs::is_directory(name))
    base.revision = revision_for(adapter.config->revision, base, hub);
  return base;
}

std::string merge_adapter(const MergeRequest& request, int threads, World& world) {
  const Stopwatch stopwatch;
  const bool is_worker = world.host_leader(world.rank()) == 0;  // Other hosts need not see the files.
  const auto as_worker = [&](const char* phase, const std::function<void()>& work) {
    world.phase(phase, [&] {
      if (is_worker) work();
    });
  };

  Hub hub;
  std::optional<MergedFolder> output;
  const fs::path adapter_folder = fetch_at_root(world, [&] {
    output.emplace(request);
    return hub.fetch({request.adapter, "", Content::kAdapter});
  });
  StoredAdapter adapter;
  as_worker("check", [&] { adapter = StoredAdapter::read(adapter_folder); });
  std::optional<AdapterBase> base;  // Known to the root alone.
  const fs::path config_folder = fetch_at_root(world, [&] {
    base.emplace(adapter, request.base, hub);
    return base->fetch(Content::kConfig);
  });
  ModelSpec spec;
  as_worker("check", [&] {
    spec = read_model_spec(config_folder);
    adapter.check_fit(spec);
    adapter.require_sound();
  });
  const fs::path base_folder = fetch_at_root(world, [&] { return base->fetch(Content::kModel); });

  std::optional<MergedWeights> weights;
  as_worker("check", [&] {
    FrozenModel model(PretrainedWeights::open(base_folder, spec));
    model.add(bind_to_model(adapter, model).changes);
    const std::optional<TrainedBase> trained = TrainedBase::read(adapter_folder);
    if (trained && request.is_part_of_run && trained->fingerprint != model.base().fingerprint) {
      throw RunError(
          "{}: its weights have changed since the run began, so the adapter, which is saved, was not merged; "
          "put them back, and run the same command again",
          base_folder.string());
    }
    if (trained && base) trained->warn_if_not(model.base().fingerprint, base->name());
    weights.emplace(std::move(model), MergeTarget::choose(request.onto, trained, spec),
                    chosen_dtype(request.dtype));
  });

  const fs::path staging = fetch_at_root(world, [&] {
    output->refuse_base(base_folder);
    base->fetch_tokenizer();
    if (!spec.family->names.other_parts.empty()) base->fetch(Content::kProcessor);
    const auto companions =
        companion_files(base_folder, adapter_folder, weights->spec(), chosen_dtype(request.dtype));
    const fs::path& folder = output->begin();
    for (const auto& [name, content] : companions)
      StagedFile(folder / name, abbreviate_home_in_config(name, content)).commit();
    weights->create_files(folder);
    return folder;
  });
  Rounding mine;
  as_worker("merge", [&] {
    mine = weights->write_share(staging, world.index_on_host(), static_cast<int>(world.host_ranks().size()),
                                threads);
  });
  const Rounding rounding = sum_over_ranks(mine, world);

  return world.phase("save", [&]() -> std::string {
    if (!world.is_root()) return {};
    PretrainedWeights::open(staging, read_model_spec(staging));
    output->commit(adapter.weights_file);
    if (rounding.kept() < kLeastKept) {
      log::warn("rounding kept only {:.0f}% of the update; merge with --dtype float32 to keep it all",
                100 * rounding.kept());
    }
    return fmt::format(
        "Merged {} into {} ({}) in {}. Rounding kept {:.1f}% of the update, and its noise is {:.2f}% of the "
        "update.\n",
        adapter.spec.describe(), request.output, format_bytes(weights->bytes()),
        format_duration(stopwatch.seconds()), 100 * rounding.kept(), 100 * rounding.noise());
  });
}

}  // namespace peftrun
