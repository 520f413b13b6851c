#include "train/earlier_start.hpp"

#include <nlohmann/json.hpp>

#include "adapter/peft/trained_base.hpp"
#include "config/device_batch.hpp"
#include "config/sections/model.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/error.hpp"
#include "train/checkpoint_folders.hpp"

namespace peftrun {
namespace {

Json value_in(const fs::path& folder, const std::string& place) {
  try {
    const Json record = read_json_object(folder / kRunRecordFile);
    const Json::json_pointer pointer(place);
    return record.contains(pointer) ? record[pointer] : Json();
  } catch (const InputError&) {
    return nullptr;  // The output folder's check reports a bad record.
  }
}

}  // namespace

Json recorded_value(const Config& config, const std::string& place) {
  if (Json value = value_in(config.output->dir, place); !value.is_null()) return value;
  const CheckpointFolders checkpoints(config.output->dir);
  for (const int64_t step : checkpoints.steps()) {
    if (Json value = value_in(checkpoints.folder(step), place); !value.is_null()) return value;
  }
  return nullptr;
}

std::string recorded_commit(const Config& config, World& world) {
  return world.from_root(world.phase("check", [&] {
    const Json commit = world.is_root() ? recorded_value(config, "/base/commit") : Json();
    const bool applies = commit.is_string() &&
                         recorded_value(config, "/config/model/path") == config.model->path &&
                         recorded_value(config, "/config/model/revision") == config.model->revision;
    return applies ? commit.get<std::string>() : std::string();
  }));
}

Config with_global_batch(const Config& loaded, int64_t ranks, World& world) {
  if (!loaded.batch_ranks) return loaded;
  const int64_t mine = world.phase("check", [&] {
    const Json recorded = world.is_root() ? recorded_value(loaded, "/batch_ranks") : Json();
    return recorded.is_number_integer() && recorded.get<int64_t>() > 0 ? recorded.get<int64_t>() : ranks;
  });
  const int64_t first_ranks = std::stoll(world.from_root(std::to_string(mine)));
  return world.phase("check", [&] { return with_batch_of(loaded, first_ranks); });
}

void announce_batch(const Config& config, int64_t ranks) {
  if (!config.batch_ranks) return;
  const TrainConfig& train = *config.train;
  log::info("the batch for each device makes train.{} {} on {} rank{}{}",
            train.batch_tokens ? "batch_tokens" : "batch_size", train.batch_tokens.value_or(train.batch_size),
            *config.batch_ranks, *config.batch_ranks == 1 ? "" : "s",
            *config.batch_ranks == ranks ? "" : ", as at the run's first start, and stays so");
}

}  // namespace peftrun
