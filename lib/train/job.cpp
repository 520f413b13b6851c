#include "train/job.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "adapter/combine.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "adapter/peft/trained_base.hpp"
#include "adapter/setup/fit.hpp"
#include "adapter/setup/plan.hpp"
#include "comm/placement/cores.hpp"
#include "comm/placement/placement.hpp"
#include "config/load.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"
#include "config/values/rows.hpp"
#include "core/console/log.hpp"
#include "core/sha256.hpp"
#include "data/cache/token_cache.hpp"
#include "data/chat_setup.hpp"
#include "shard/unit_layout.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"
#include "train/chat_checks.hpp"
#include "train/job_files.hpp"
#include "train/memory_choice.hpp"
#include "train/model_settings.hpp"
#include "train/rendered_rows.hpp"
#include "train/world_team.hpp"

namespace peftrun {
namespace {

Group shard_group(const Config& config, const World& world) {
  if (config.distributed->shard_over.kind == ShardOver::Kind::kNode) return Group::of_host(world);
  return Group::of_run(world, shard_group_size(config, world.size(), world.size()));
}

// An adapter that the job reads, with what its folder says of it.
struct InputAdapter : StoredAdapter {
  std::string fingerprint;
  std::optional<TrainedBase> trained;
};

// The checks of a job, in the order of the files that they need.
class JobCheck {
 public:
  JobCheck(Job& job, const JobFiles& files, Purpose purpose)
      : job_(job), files_(files), trains_(purpose == Purpose::kTrain) {}

  void read_configs() {
    spec_ = resized_ = read_model_spec(files_.model_config());
    adopt_router_loss(job_.config, spec_, files_.model_config());
    fit_config_to_model(job_.config, spec_, trains_);
    job_.compute.dtype = compute_type_for(job_.config, spec_, job_.compute.dtype);
    job_.memory = MemoryPlan::as_configured(job_.config, job_.compute.device.is_cuda());
    for (const fs::path& folder : files_.base_adapters()) adapters_.push_back(read_adapter(folder));
    if (files_.adapter()) adapters_.push_back(read_adapter(*files_.adapter()));
    templates_pairs_ = job_.config.train->objective == "dpo" && builds_on_chat();
    drop_included_adapters();
    for (const InputAdapter& adapter : adapters_) job_.adapter_files.add(adapter.weights_file);
    if (trains_ && files_.adapter()) check_continuation(job_.config, adapters_.back().spec, spec_);
    if (trains_ && !files_.adapter()) check_new_adapter(job_.config, spec_);
  }

  void read_tokenizer(const std::vector<fs::path>& folders, const std::string& today) {
    TokenizerConfig& settings = *job_.config.tokenizer;
    if (!folders.empty()) {
      const StackedTokenizer stack = stack_tokenizers(folders);
      job_.input_folders.push_back(stack.folder);
      edited_ = load_edited_tokenizer(stack, settings.path ? stack.folder : files_.model_config(),
                                      {settings.add_tokens, settings.bos_token, settings.eos_token});
      job_.tokenizer_files = std::move(edited_->files);
      new_ids_ = untrained(edited_->new_ids, edited_->tokenizer);
      chat_ = load_chat_template(settings, job_.config.origins, edited_->tokenizer, stack.template_folder,
                                 today, job_.tokenizer_files);
      if (chat_ && chat_->mentions("strftime_now") && !settings.template_date) settings.template_date = today;
    } else if (settings.chat_template.value_or("none") != "none") {
      throw InputError("{}: it has no tokenizer.json for a chat template to go with; set tokenizer.path",
                       files_.model_config().string());
    } else if (!settings.add_tokens.empty() || settings.bos_token || settings.eos_token) {
      throw InputError("{}: it has no tokenizer.json to add tokens to; set tokenizer.path",
                       files_.model_config().string());
    }
    if (!new_ids_.empty()) resized_.vocabulary = std::max(resized_.vocabulary, new_ids_.back() + 1);
  }

  // All ranks must call it, outside a phase: they share the work.
  void read_data(World& world, int threads) {
    WorldWorkers team(world);
    job_.data = load_datasets(
        DataRequest::of(job_.config), text_tools(), {resized_.vocabulary, spec_.max_positions},
        trains_ ? Purpose::kTrain : Purpose::kEvaluate, {threads, &team, default_cache_folder()});
    // Token ids go through no template, so one that is set for them can only be meant for later prompts.
    const bool is_meant = job_.data.row_format == "tokens" && job_.config.tokenizer->chat_template;
    job_.rows = {
        .format = job_.data.row_format,
        .chat_template = job_.data.is_chat ||
                         (chat_ && (is_meant || is_rendered(job_.data.train, *chat_, edited_->tokenizer))),
        .template_args = job_.config.tokenizer->template_args,
        .empty_system = job_.config.data->empty_system};
  }

  // For a job that trains nothing, and so has no rows for new tokens.
  void read_other_input(const ReadInput& read_input) const {
    if (!edited_)
      throw InputError("{}: it has no tokenizer.json; set tokenizer.path", files_.model_config().string());
    if (!new_ids_.empty()) {
      throw InputError(
          "the tokenizer's settings add the token {}, which this model was not trained with; remove them",
          edited_->tokenizer.decode(std::array{static_cast<int32_t>(new_ids_.front())}, false));
    }
    read_input(text_tools(), resized_);
  }

  // Without the weights' files, so that a job which cannot fit is refused before they are downloaded.
  JobShape shape(bool has_data) const {
    JobShape shape{.frozen = AdaptedModel(outline_checkpoint(files_.model_config(), spec_)),
                   .new_tokens = std::ssize(new_ids_),
                   .trains = trains_};
    for (size_t i = 0; i < frozen_count(); ++i)
      shape.frozen.add(bind_to_model(adapters_[i], shape.frozen).changes);
    if (files_.adapter()) {
      shape.adapter = bind_to_model(adapters_.back(), shape.frozen);
      shape.adapter.dropout = job_.config.adapter->dropout;
      freeze_base_tensors(shape.adapter, shape.frozen);
    }
    shape.frozen.resize_vocabulary(resized_.vocabulary);
    if (trains_ && !files_.adapter()) shape.adapter = plan_new_adapter(job_.config, shape.frozen);
    outline_token_rows(shape.adapter, shape.new_tokens, resized_);
    shape.model = BaseModel::divide(shape.frozen.frozen_weights());
    for (const auto& [name, content] : job_.tokenizer_files) shape.tokenizer_bytes += std::ssize(content);
    const int64_t length = max_length(*job_.config.data, {.max_positions = spec_.max_positions});
    const bool is_uncut = length == kNoMaxLength;
    shape.data = has_data ? DataShape::of(job_.data, job_.config)
                          : DataShape::of_full_rows(job_.config, is_uncut ? spec_.max_positions : length);
    return shape;
  }

  std::optional<Tokenizer> take_tokenizer() {
    return edited_ ? std::optional(std::move(edited_->tokenizer)) : std::nullopt;
  }

  void assemble(const fs::path& weights_folder) {
    job_.input_folders.push_back(job_.weights_folder = weights_folder);
    job_.frozen = AdaptedModel(Checkpoint::open(weights_folder, spec_));
    for (size_t i = 0; i < frozen_count(); ++i) job_.frozen.add(bind(adapters_[i]).changes);
    job_.adapter.tied_tables = job_.frozen.sources().spec.tied_head;
    if (files_.adapter()) {
      job_.adapter = bind(adapters_.back());
      job_.adapter.dropout = job_.config.adapter->dropout;
      freeze_base_tensors(job_.adapter, job_.frozen);
    }
    job_.frozen.resize_vocabulary(resized_.vocabulary);
    if (trains_ && !files_.adapter()) job_.adapter = plan_new_adapter(job_.config, job_.frozen);
    add_token_rows(job_.adapter, new_ids_, job_.frozen, job_.config);
    if (job_.config.train->objective == "dpo") prepare_dpo();
    job_.model = BaseModel::divide(job_.frozen.frozen_weights());
    if (trains_) announce_result();
    if (trains_ && edited_) warn_of_untrained_end(job_, edited_->tokenizer, chat_);
    job_.fingerprints = {{"base", job_.frozen.base().fingerprint},
                         {"data", job_.data.train.fingerprint()},
                         {"eval_data", job_.data.eval.fingerprint()},
                         {"adapter", adapters_fingerprint()},
                         {"base_config", config_fingerprint()},
                         {"adapter_config", scales_fingerprint()},
                         {"adapter_files", job_.adapter_files.fingerprint()}};
  }

 private:
  TextTools text_tools() const {
    return {edited_ ? &edited_->tokenizer : nullptr, chat_ ? &*chat_ : nullptr, templates_pairs_ && chat_};
  }

  InputAdapter read_adapter(const fs::path& folder) {
    StoredAdapter adapter = StoredAdapter::read(folder);
    adapter.check_fit(resized_);
    adapter.require_sound();
    resized_.vocabulary = vocabulary_of(adapter.spec.changes, resized_.vocabulary);
    job_.input_folders.push_back(folder);
    std::string content = fingerprint(adapter.tensors);
    return {std::move(adapter), std::move(content), TrainedBase::read(folder)};
  }

  size_t frozen_count() const { return adapters_.size() - (files_.adapter() ? 1 : 0); }

  // Whether what the config builds on, an adapter or a merged base, was trained in the chat template. An
  // adapter that is evaluated stands in for adapter.init_from, whose rows' form it has taken over.
  bool builds_on_chat() const {
    const size_t count = job_.config.adapter->init_from ? adapters_.size() : frozen_count();
    const std::optional<TrainedRows> rows =
        TrainedRows::read(count == 0 ? files_.model_config() : adapters_[count - 1].folder);
    return rows && rows->chat_template.value_or(false);
  }

  // An adapter that was trained on top of others holds them, so applying them as well would count them twice.
  void drop_included_adapters() {
    std::set<std::string>& included = job_.included_adapters;
    for (auto i = std::ssize(adapters_) - 1; i >= 0; --i) {
      const InputAdapter& adapter = adapters_[i];
      const bool is_frozen = std::cmp_less(i, frozen_count());
      if (adapter.trained)
        included.insert(adapter.trained->included.begin(), adapter.trained->included.end());
      if (!is_frozen || included.insert(adapter.fingerprint).second) continue;
      log::info("{} is already part of a later adapter, so it is not applied again", adapter.folder.string());
      adapters_.erase(adapters_.begin() + i);
    }
  }

  // A token that an adapter's own tokenizer has under the same id keeps the rows that it was trained with.
  std::vector<int64_t> untrained(std::vector<int64_t> ids, const Tokenizer& tokenizer) const {
    for (const StoredAdapter& adapter : adapters_) {
      if (ids.empty() || !fs::exists(adapter.folder / "tokenizer.json")) continue;
      const Tokenizer own = Tokenizer::load(adapter.folder, files_.model_config());
      std::erase_if(ids, [&](int64_t id) {
        const std::array token{static_cast<int32_t>(id)};
        return own.decode(token, false) == tokenizer.decode(token, false);
      });
    }
    return ids;
  }

  AdapterSpec bind(const InputAdapter& adapter) const {
    if (const std::optional<TrainedBase>& trained = adapter.trained) {
      trained->warn_if_not(job_.frozen.base().fingerprint, job_.config.model->path);
      const WeightEncoding now = Storage::from(*job_.config.model, job_.compute.dtype).linear_encoding;
      if (trained->encoding != now) {
        log::warn("{} was trained on a base with {}, but this config has {}", adapter.folder.string(),
                  describe(trained->encoding), describe(now));
      }
    }
    return bind_to_model(adapter, job_.frozen);
  }

  void prepare_dpo() {
    if (std::exchange(job_.adapter.dropout, 0) > 0 && trains_)
      log::warn("{} is off under DPO, where it would set the model apart from its reference",
                describe_key(job_.config.origins, "adapter.dropout"));
    if (files_.adapter()) {
      job_.reference = job_.adapter;
      return;
    }
    // A new adapter changes nothing yet, but for new tokens' rows and for layers that are trained in full,
    // which start from their unquantized weights.
    job_.reference = plan_new_adapter(job_.config, job_.frozen);
    std::erase_if(job_.reference->changes, [](const auto& entry) {
      return !entry.second.has(Role::kSaved) || is_table_path(entry.first);
    });
    add_token_rows(*job_.reference, new_ids_, job_.frozen, job_.config);
  }

  // Also finds out now, not after training, whether the result can be saved.
  void announce_result() const {
    const AdapterType combined = Combiner(job_.adapter, job_.frozen).type();
    const std::string_view notice = kind_of(combined).notice;
    if (!notice.empty()) log::info("{}", notice);
    if (const auto obstacle = obstacle_to_loading(job_.adapter, job_.frozen, combined))
      log::info("PEFT cannot load {}, so serving this adapter takes `peftrun merge` or output.merged",
                *obstacle);
    const auto embedding = job_.adapter.changes.find(Module::embedding(spec_).path);
    if (embedding == job_.adapter.changes.end()) return;
    if (job_.adapter.tied_tables && embedding->second.has(Role::kSaved))
      log::info("the head is tied to the embedding, so they are trained as one table");
    if (files_.adapter() && adapters_.back().config->ties_weights && spec_.tied_head &&
        embedding->second.has(Role::kA)) {
      log::warn(
          "ensure_weight_tying is not kept for low-rank updates: the embedding's and the head's train apart "
          "from here on");
    }
  }

  std::string adapters_fingerprint() const {
    Sha256 hash;
    for (const InputAdapter& adapter : adapters_) hash.add(adapter.fingerprint);
    return hash.finish();
  }

  // Without the keys that saving a model again changes.
  std::string config_fingerprint() const {
    Json config = read_json_object(files_.model_config() / "config.json");
    for (const char* key : {"transformers_version", "_name_or_path", "use_cache"}) config.erase(key);
    Sha256 hash;
    hash.add(config.dump());
    return hash.finish();
  }

  std::string scales_fingerprint() const {
    Sha256 hash;
    for (const StoredAdapter& adapter : adapters_) {
      for (const auto& [path, change] : adapter.spec.changes)
        hash.add(fmt::format("{} {} {}\n", path, change.alpha, change.rslora));
    }
    return hash.finish();
  }

  Job& job_;
  const JobFiles& files_;
  bool trains_;
  bool templates_pairs_ = false;
  ModelSpec spec_;
  ModelSpec resized_;                   // With the vocabulary that the adapters and new tokens give it.
  std::vector<InputAdapter> adapters_;  // The frozen ones, then the one on top.
  std::optional<EditedTokenizer> edited_;
  std::optional<ChatTemplate> chat_;
  std::vector<int64_t> new_ids_;
};

void check_tokenizer(const Job& job, JobFiles& files, JobCheck& check,
                     const std::function<std::string()>& template_date, World& world) {
  const std::vector<fs::path> folders = files.fetch_tokenizer(*job.config.tokenizer);
  const std::string today = world.from_root(world.is_root() ? template_date() : "");
  world.phase("check", [&] { check.read_tokenizer(folders, today); });
}

void check_text(const Job& job, JobFiles& files, JobCheck& check, int threads, World& world) {
  check_tokenizer(job, files, check, [&] { return template_date_for(job.config); }, world);
  check.read_data(world, threads);
}

// The small files come first, so that a mistake shows before a long download.
void check_up_to_data(const Job& job, JobFiles& files, JobCheck& check, int threads, World& world) {
  world.phase("check", [&] { check.read_configs(); });
  check_text(job, files, check, threads, world);
}

void check_weights(const Job& job, JobFiles& files, JobCheck& check, World& world) {
  const fs::path weights_folder = files.fetch_weights();
  world.phase("check", [&] { check.assemble(weights_folder); });
  for (const auto& [what, mine] : job.fingerprints) world.check_same(what, mine);
}

Job place_job(const Config& config, World& world) {
  const DistributedConfig& distributed = *config.distributed;
  return {.config = config,
          .compute = place_rank(world, distributed.device, config.model->dtype, distributed.kernels),
          .shard_group = world.phase("check", [&] { return shard_group(config, world); })};
}

// For reading a job's small files, which takes no GPU.
Job job_on_cpu(const Config& config, World& world) {
  return {.config = config,
          .compute = place_rank(world, DeviceChoice::kCpu, Precision::kFloat32, config.distributed->kernels),
          .shard_group = Group::of_all(world)};
}

}  // namespace

Job check_job(const Config& config, Purpose purpose, const std::optional<std::string>& adapter, World& world,
              Venue venue, const std::string& commit) {
  const int threads = claim_cores(world);
  Job job = place_job(config, world);
  JobFiles files(job.config, adapter, world, commit);
  JobCheck check(job, files, purpose);
  check_up_to_data(job, files, check, threads, world);
  job.shape = world.phase("check", [&] { return check.shape(/*has_data=*/true); });
  if (venue == Venue::kHere) fit_to_machine(job, world);
  check_weights(job, files, check, world);
  return job;
}

void fit_to_machine(Job& job, World& world) {
  const Machine machine = Machine::of_job(job.compute, job.shard_group, world);
  job.memory = world.phase("check", [&] {
    const MemoryChoice choice = MemoryChoice::make(job.shape, job.config, machine);
    require_fit(choice, job.shape, job.config, machine);
    return choice.plan;
  });
}

ModelJob check_model(const Config& config, JobFiles& files, const ReadInput& read_input, World& world) {
  claim_cores(world);
  Job job = place_job(config, world);
  JobCheck check(job, files, Purpose::kEvaluate);
  world.phase("check", [&] { check.read_configs(); });
  check_tokenizer(job, files, check, todays_date, world);
  world.phase("check", [&] { check.read_other_input(read_input); });
  check_weights(job, files, check, world);
  return {std::move(job), *check.take_tokenizer()};
}

JobData check_data(const Config& config, World& world) {
  const int threads = claim_cores(world);
  Job job = job_on_cpu(config, world);
  job.config.distributed->offload = Offload::kAuto;
  JobFiles files(job.config, config.adapter->init_from, world);
  JobCheck check(job, files, Purpose::kTrain);
  check_up_to_data(job, files, check, threads, world);
  return {std::move(job.data), check.take_tokenizer()};
}

JobOutline outline_job(const Config& config, World& world) {
  const int threads = claim_cores(world);
  Job job = job_on_cpu(config, world);
  JobFiles files(job.config, config.adapter->init_from, world);
  JobCheck check(job, files, Purpose::kTrain);
  world.phase("check", [&] { check.read_configs(); });
  std::optional<std::string> problem;
  try {
    check_text(job, files, check, threads, world);
  } catch (const AgreedFailure& failure) {
    problem = failure.what();
  }
  JobShape shape = world.phase("check", [&] { return check.shape(/*has_data=*/!problem); });
  return {std::move(job.config), std::move(shape), std::move(job.data), std::move(problem)};
}

int shard_group_size(const Config& config, int ranks, int ranks_a_host) {
  const ShardOver& over = config.distributed->shard_over;
  if (over.kind != ShardOver::Kind::kRanks) return over.kind == ShardOver::Kind::kAll ? ranks : ranks_a_host;
  if (ranks % over.ranks == 0) return over.ranks;
  throw InputError("{}: {} does not divide the job's {} rank{}; use a number that does, node or all",
                   describe_key(config.origins, "distributed.shard_over"), over.ranks, ranks,
                   ranks == 1 ? "" : "s");
}

}  // namespace peftrun
