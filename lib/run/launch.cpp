#include "run/launch.hpp"

#include <ctime>
#include <nlohmann/json.hpp>

#include "adapter/peft/trained_base.hpp"
#include "config/device_batch.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/model.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "run/checkpoint_folders.hpp"

namespace peftrun {
namespace {

// From the record in output.dir, and for what that lacks from the newest checkpoint's that has it. The keys
// are JSON pointers.
Json read_recorded(const Config& config) {
  Json values = Json::object();
  const auto add_from = [&](const fs::path& folder) {
    Json record;
    try {
      record = read_json_object(folder / kRunRecordFile);
    } catch (const InputError&) {
      return;  // The output folder's check reports a bad record.
    }
    for (const char* place : {"/finished", "/batch_ranks", "/base/commit", "/config/model/path",
                              "/config/model/revision", "/config/tokenizer/template_date"}) {
      const Json::json_pointer pointer(place);
      if (values[place].is_null() && record.contains(pointer)) values[place] = record[pointer];
    }
  };
  add_from(config.output->dir);
  const CheckpointFolders checkpoints(config.output->dir);
  for (const int64_t step : checkpoints.steps()) add_from(checkpoints.folder(step));
  return values;
}

ResumeState resume_state_of(Json recorded, const ModelConfig& model) {
  ResumeState state{.finished = recorded["/finished"] == true};
  if (const Json& ranks = recorded["/batch_ranks"]; ranks.is_number_integer() && ranks > 0)
    state.batch_ranks = ranks.get<int64_t>();
  if (recorded["/base/commit"].is_string() && recorded["/config/model/path"] == model.path &&
      recorded["/config/model/revision"] == model.revision)
    state.commit = recorded["/base/commit"];
  std::tm day{};
  if (const Json& date = recorded["/config/tokenizer/template_date"];
      date.is_string() && ::strptime(date.get_ref<const std::string&>().c_str(), "%Y-%m-%d", &day) != nullptr)
    state.template_date = date;
  return state;
}

void announce_batch(const Config& config, int64_t ranks) {
  if (!config.batch_ranks) return;
  const TrainConfig& train = *config.train;
  log::info("the global batch size is train.{} {} on {} rank{}{}",
            train.batch_tokens ? "batch_tokens" : "batch_size", train.batch_tokens.value_or(train.batch_size),
            *config.batch_ranks, *config.batch_ranks == 1 ? "" : "s",
            *config.batch_ranks == ranks ? "" : "; kept from the first launch of this run");
}

}  // namespace

Launch Launch::open(const Config& as_written, int64_t ranks, World& world) {
  const Json recorded = Json::parse(world.from_root(world.phase(
      "check", [&] { return world.is_root() ? read_recorded(as_written).dump() : std::string(); })));
  const ResumeState earlier = resume_state_of(recorded, *as_written.model);
  Config config =
      world.phase("check", [&] { return with_batch_of(as_written, earlier.batch_ranks.value_or(ranks)); });
  announce_batch(config, ranks);
  return {as_written, std::move(config), earlier};
}

Launch Launch::afresh(World& world) const {
  Launch launch{as_written, config, {.template_date = earlier.template_date}};
  if (!has_other_batch(world.size())) return launch;
  launch.config = world.phase("check", [&] { return with_batch_of(as_written, world.size()); });
  log::info("the run starts afresh, so its batch size follows this job's ranks after all");
  announce_batch(launch.config, world.size());
  return launch;
}

JobRequest Launch::request() const {
  return {.config = config, .adapter = config.adapter->init_from, .template_date = earlier.template_date};
}

}  // namespace peftrun
