#include "merge/merge.hpp"

#include <algorithm>
#include <sstream>

#include "adapter/fit.hpp"
#include "adapter/trained_base.hpp"
#include "core/folders.hpp"
#include "core/log.hpp"
#include "core/staged_folder.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "hub/hub.hpp"
#include "merge/companion_files.hpp"
#include "merge/merged_weights.hpp"

namespace peftrun {
namespace {

constexpr double kLeastKept = 0.9;

// The root finds or downloads the files, and the others are told where they are.
fs::path fetch_at_root(World& world, const std::function<fs::path()>& find) {
  return world.from_root(world.phase("check", [&] { return world.is_root() ? find().string() : ""; }));
}

Location base_location(const MergeRequest& request, const StoredAdapter& adapter, Content content) {
  if (request.base) return {*request.base, "", content};
  if (!adapter.config) adapter.require_sound();
  if (adapter.config->base.empty())
    throw InputError("{}: its config names no base model; give one with --base", adapter.folder.string());
  return {adapter.config->base, adapter.config->revision, content};
}

fs::path fetch_base(const MergeRequest& request, const StoredAdapter& adapter, Content content, Hub& hub) {
  const Location location = base_location(request, adapter, content);
  try {
    return hub.fetch(location);
  } catch (const InputError& error) {
    if (request.base) throw;
    throw InputError("the base that the adapter names cannot be had, so give it with --base. {}",
                     error.what());
  }
}

std::optional<at::ScalarType> chosen_dtype(Precision precision) {
  if (precision == Precision::kAuto) return std::nullopt;
  return precision == Precision::kFloat32   ? at::kFloat
         : precision == Precision::kFloat16 ? at::kHalf
                                            : at::kBFloat16;
}

void check_output(const MergeRequest& request, const fs::path& base_folder) {
  if (!fs::exists(request.output)) return;
  if (fs::equivalent(request.output, base_folder) ||
      fs::exists(fs::path(request.output) / kAdapterConfigFile)) {
    throw InputError(
        "{}: it holds the base model or an adapter, which a merge never replaces; choose another folder",
        request.output);
  }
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

std::string merge_adapter(const MergeRequest& request, int threads, World& world) {
  const Stopwatch stopwatch;
  const bool is_worker = world.host_leader(world.rank()) == 0;  // Other hosts need not see the files.
  const auto as_worker = [&](const char* phase, const std::function<void()>& work) {
    world.phase(phase, [&] {
      if (is_worker) work();
    });
  };

  Hub hub;
  std::optional<StagedFolder> output;
  const fs::path adapter_folder = fetch_at_root(world, [&] {
    output.emplace(request.output, request.overwrite);
    return hub.fetch({request.adapter, "", Content::kAdapter});
  });
  StoredAdapter adapter;
  as_worker("check", [&] { adapter = StoredAdapter::read(adapter_folder); });
  const fs::path config_folder =
      fetch_at_root(world, [&] { return fetch_base(request, adapter, Content::kConfig, hub); });
  ModelSpec spec;
  as_worker("check", [&] {
    spec = read_model_spec(config_folder);
    adapter.check_fit(spec);
    adapter.require_sound();
  });
  const fs::path base_folder =
      fetch_at_root(world, [&] { return fetch_base(request, adapter, Content::kModel, hub); });

  std::optional<MergedWeights> weights;
  as_worker("check", [&] {
    AdaptedModel model(Checkpoint::open(base_folder, spec));
    model.add(bind_to_model(adapter, model).changes);
    const std::optional<TrainedBase> trained = TrainedBase::read(adapter_folder);
    if (trained)
      trained->warn_if_not(model.base().fingerprint,
                           base_location(request, adapter, Content::kModel).path_or_id);
    weights.emplace(std::move(model), MergeTarget::choose(request.onto, trained, spec),
                    chosen_dtype(request.dtype));
  });

  const fs::path staging = fetch_at_root(world, [&] {
    check_output(request, base_folder);
    try {
      fetch_base(request, adapter, Content::kTokenizer, hub);
    } catch (const InputError& error) {
      if (!has_tokenizer(adapter_folder)) throw;
      log::warn("going on with the adapter's tokenizer files alone. {}", error.what());
    }
    if (!spec.family->names.other_parts.empty()) fetch_base(request, adapter, Content::kProcessor, hub);
    const auto companions =
        companion_files(base_folder, adapter_folder, weights->spec(), chosen_dtype(request.dtype));
    output->begin();
    for (const auto& [name, content] : companions)
      StagedFile(output->temporary_path() / name, content).commit();
    weights->create_files(output->temporary_path());
    return output->temporary_path();
  });
  Rounding mine;
  as_worker("merge", [&] {
    mine = weights->write_share(staging, world.index_on_host(), static_cast<int>(world.host_ranks().size()),
                                threads);
  });
  const Rounding rounding = sum_over_ranks(mine, world);

  return world.phase("save", [&]() -> std::string {
    if (!world.is_root()) return {};
    Checkpoint::open(staging, read_model_spec(staging));
    output->commit(is_merged_model_file);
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

void remove_merged_model(const std::string& folder) {
  if (!holds_merged_model(folder)) return;
  for (const fs::path& entry : entries_of(folder)) {
    if (is_merged_model_file(entry.filename())) fs::remove(entry);
  }
  if (fs::is_empty(folder)) fs::remove(folder);
}

}  // namespace peftrun
