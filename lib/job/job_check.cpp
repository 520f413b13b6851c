#include "job/job_check.hpp"

#include <utility>

#include "adapter/combine.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "adapter/peft/tensor_keys.hpp"
#include "adapter/setup/fit.hpp"
#include "config/sections/adapter.hpp"
#include "config/sections/data.hpp"
#include "config/sections/eval.hpp"
#include "config/sections/model.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/sha256.hpp"
#include "data/cache/token_cache.hpp"
#include "data/chat_setup.hpp"
#include "generate/generate.hpp"
#include "generate/streamed_text.hpp"
#include "job/chat_checks.hpp"
#include "job/label_checks.hpp"
#include "job/model_settings.hpp"
#include "job/prompt_checks.hpp"
#include "job/rendered_rows.hpp"
#include "job/requests.hpp"
#include "job/world_workers.hpp"
#include "ops/linear/stacked_layer.hpp"

namespace peftrun {
namespace {

DataShape full_length_shape(const Config& config, const Needs& needs, int64_t length) {
  const TrainConfig& train = *config.train;
  const SequenceLengths lengths{length, needs.examples == ExampleKind::kPair ? length : 0};
  return DataShape::of_full_examples(
      lengths, train.batch_tokens ? *train.batch_tokens / lengths.tokens() : train.batch_size,
      config.data->eval.is_set());
}

double bytes_of(const Question& question) {
  constexpr size_t kAllocationBytes = 256;
  return static_cast<double>(2 * sizeof(Question) + kAllocationBytes + question.row.capacity() +
                             question.text.capacity() + question.answer.capacity() +
                             sizeof(int32_t) * question.prompt.ids.capacity());
}

// The rows' other fields reach the rewards, and so change the result.
std::string fingerprint_of(const Dataset& dataset, const PromptRows* rows) {
  if (rows == nullptr) return dataset.fingerprint();
  Sha256 hash;
  hash.add(dataset.fingerprint());
  for (const Question& question : rows->questions) hash.add(question.row);
  return hash.finish();
}

// Without the data, `questions` is null.
void add_questions(const EvalConfig& eval, const std::vector<Question>* questions, DataShape& shape) {
  if (eval.scorers.empty()) return;
  if (questions == nullptr) {
    shape.questions = {eval.max_questions.value_or(kBatchPrompts), shape.eval.longest, eval.max_tokens};
    return;
  }
  shape.questions = {.count = std::ssize(*questions), .answer_tokens = eval.max_tokens};
  for (const Question& question : *questions) {
    shape.questions.longest_prompt =
        std::max(shape.questions.longest_prompt, std::ssize(question.prompt.ids));
    constexpr size_t kBytesPerToken = 64;  // The prompt's ids twice, and an answer's ids and text.
    shape.held_bytes += static_cast<double>(2 * question.row.size() +
                                            kBytesPerToken * (question.prompt.ids.size() + eval.max_tokens));
  }
}

// Moves out the changes to linear layers that are a LoRA or DoRA and nothing else, and that will be fused.
// The others decode faster while frozen.
AdapterSpec take_low_rank(AdapterSpec& adapter, const FrozenModel& below, at::ScalarType dtype) {
  AdapterSpec taken = adapter;
  taken.dropout = 0;
  taken.changes.clear();
  for (const Module& module : all_modules(below.sources().spec)) {
    const auto found = adapter.changes.find(module.path);
    if (module.kind != Module::Kind::kLinear || found == adapter.changes.end()) continue;
    const LazyChange& change = found->second;
    const bool is_dora = change.has(Role::kMagnitude);
    const bool fuses =
        below.terms(module).empty() &&
        (!is_dora || fuses_dora(dtype, module.part == Module::Part::kExpert && module.has_bias));
    if (fuses && change.has(Role::kA) && change.tensors.size() == (is_dora ? 3U : 2U))
      taken.changes.insert(adapter.changes.extract(found));
  }
  return taken;
}

}  // namespace

JobCheck::JobCheck(Job& job, const JobFiles& files, Purpose purpose)
    : job_(&job), files_(files), trains_(purpose == Purpose::kTrain), needs_(needs_of(job.config)) {}

JobCheck JobCheck::for_trial(Job& trial) const {
  JobCheck check = *this;
  check.job_ = &trial;
  check.needs_ = needs_of(trial.config);
  check.prefers_chat_ = check.needs_.examples != ExampleKind::kSequence && check.builds_on_chat();
  trial.model.seed = trial.config.train->seed;
  check.check_adapter();
  check_room_for_mismatches(trial.config);
  return check;
}

void JobCheck::read_configs() {
  Config& config = job_->config;
  Compute& compute = job_->placement.compute;
  if (trains_ && !config.eval->scorers.empty() && !config.data->eval.is_set()) {
    throw InputError(
        "{}: without data.eval there are no held-out rows to answer; set data.eval, such as to 5%",
        describe_key(config.origins, "eval.scorers"));
  }
  if (trains_) check_room_for_mismatches(config);
  spec_ = resized_ = read_model_spec(files_.model_config());
  adopt_router_loss(config, spec_, files_.model_config());
  fit_config_to_model(config, spec_, trains_);
  compute.dtype = compute_type_for(config, spec_, compute.dtype);
  if (files_.teacher() != nullptr) {
    teacher_.emplace(files_, config);
    compute.dtype = compute_type_for(config, teacher_->spec(), compute.dtype);
  }
  const MemorySettings memory = memory_settings(config);
  job_->placement.memory = memory.plan(compute.device.is_cuda());
  job_->model.storage = memory.storage(compute.dtype);
  if (spec_.quantized) job_->model.storage.linear_codec = spec_.quantized->codec;
  job_->model.seed = config.train->seed;

  for (const fs::path& folder : files_.base_adapters()) adapters_.read(folder, /*is_top=*/false, resized_);
  if (files_.adapter()) adapters_.read(*files_.adapter(), /*is_top=*/true, resized_);
  for (const InputAdapter& adapter : adapters_.all()) job_->inputs.folders.push_back(adapter.folder);
  prefers_chat_ = needs_.examples != ExampleKind::kSequence && builds_on_chat();
  job_->inputs.included_adapters = adapters_.drop_included();
  for (const InputAdapter& adapter : adapters_.all()) job_->inputs.adapter_files.add(adapter.weights_file);
  if (teacher_ && trains_) teacher_->require_other_than(adapters_);
  check_adapter();
}

void JobCheck::check_adapter() const {
  const Config& config = job_->config;
  if (trains_ && files_.adapter()) check_init_from(adapter_request(config), adapters_.top()->spec, spec_);
  if (trains_ && !files_.adapter()) check_new_adapter(adapter_request(config), spec_);
}

void JobCheck::read_tokenizer(const std::vector<fs::path>& folders, const std::string& today) {
  TokenizerConfig& settings = *job_->config.tokenizer;
  const TokenizerEdits edits{settings.add_tokens, settings.bos_token, settings.eos_token, settings.pad_token};
  if (!folders.empty()) {
    const StackedTokenizer stack =
        settings.tekken ? read_tekken_alone(folders.front()) : stack_tokenizers(folders);
    job_->inputs.folders.push_back(stack.folder);
    edited_ = load_edited_tokenizer(stack, settings.path ? stack.folder : files_.model_config(), edits);
    job_->inputs.tokenizer_files = std::move(edited_->files);
    new_ids_ = adapters_.untrained(edited_->new_ids, edited_->tokenizer, files_.model_config());
    chat_ = load_chat_template(settings, job_->config.origins, edited_->tokenizer, stack.template_folder,
                               today, job_->inputs.tokenizer_files);
    if (chat_ && chat_->mentions("strftime_now") && !settings.template_date) settings.template_date = today;
  } else if (settings.chat_template.value_or("none") != "none") {
    throw InputError("{}: it has no tokenizer.json for a chat template to go with; set tokenizer.path",
                     files_.model_config().string());
  } else if (!edits.empty()) {
    throw InputError("{}: it has no tokenizer.json to add tokens to; set tokenizer.path",
                     files_.model_config().string());
  }
  if (!new_ids_.empty()) resized_.vocabulary = std::max(resized_.vocabulary, new_ids_.back() + 1);
}

void JobCheck::check_teacher_tokenizer(const std::vector<fs::path>& folders) {
  teacher_->check_tokenizer(folders, text_tools().tokenizer, resized_.vocabulary);
}

void JobCheck::read_data(World& world, int threads) {
  WorldWorkers workers(world);
  job_->data = load_datasets(
      DataRequest::of(job_->config), text_tools(), {resized_.vocabulary, spec_.max_positions},
      trains_ ? Purpose::kTrain : Purpose::kEvaluate, {threads, &workers, default_cache_folder()});
  if (job_->data.train.has_feedback())
    workers.together([&] {
      check_labelled_data(job_->config, job_->data.train, job_->data.eval);
      check_label_balance(job_->config, job_->data.train);
    });
  // Token ids go through no template, so one that is set for them can only be meant for later prompts.
  const bool is_meant = job_->data.row_format == "tokens" && job_->config.tokenizer->chat_template;
  job_->inputs.rows = {
      .format = job_->data.row_format,
      .chat_template = job_->data.is_chat ||
                       (chat_ && (is_meant || is_rendered(job_->data.train, *chat_, edited_->tokenizer))),
      .template_args = job_->config.tokenizer->template_args,
      .empty_system = job_->config.data->empty_system};
}

void JobCheck::read_other_input(const ReadInput& read_input) const {
  if (!edited_)
    throw InputError("{}: it has no tokenizer.json; set tokenizer.path", files_.model_config().string());
  if (!new_ids_.empty()) {
    throw InputError(
        "the tokenizer's settings add the token {}, which this model was not trained with; remove them",
        edited_->tokenizer.decode(std::array{static_cast<int32_t>(new_ids_.front())}, false));
  }
  read_input(text_tools(), resized_);
}

JobShape JobCheck::shape(bool has_data) const {
  JobShape shape{.frozen = FrozenModel(outline_weights(files_.model_config(), spec_)),
                 .new_tokens = std::ssize(new_ids_),
                 .trains = trains_,
                 .needs = needs_};
  for (const InputAdapter& adapter : adapters_.frozen())
    shape.frozen.add(bind_to_model(adapter, shape.frozen).changes);
  if (files_.adapter()) {
    shape.adapter = bind_to_model(*adapters_.top(), shape.frozen);
    shape.adapter.dropout = job_->config.adapter->dropout;
    freeze_base_tensors(shape.adapter, shape.frozen);
  }
  shape.frozen.resize_vocabulary(resized_.vocabulary);
  if (trains_ && !files_.adapter())
    shape.adapter = plan_new_adapter(adapter_request(job_->config), shape.frozen);
  outline_token_rows(shape.adapter, shape.new_tokens, resized_);
  shape.model = ModelUnits::divide(shape.frozen.frozen_weights());
  for (const auto& [name, content] : job_->inputs.tokenizer_files)
    shape.tokenizer_bytes += std::ssize(content);
  const int64_t length = max_length(*job_->config.data, {.max_positions = spec_.max_positions});
  const bool is_uncut = length == kNoMaxLength;
  shape.data = has_data
                   ? DataShape::of(job_->data, *job_->config.train, job_->config.data->shuffle)
                   : full_length_shape(job_->config, shape.needs, is_uncut ? spec_.max_positions : length);
  if (needs_.scores_prompts) shape.data.label_prompts();
  add_questions(*job_->config.eval, has_data ? job_->data.questions.get() : nullptr, shape.data);
  if (needs_.samples()) shape.data.add_answers(needs_);
  if (needs_.mismatches && has_data)
    shape.data.add_mismatches(job_->data, *job_->config.train, job_->config.data->shuffle);
  for (const auto& rows : {job_->data.train_rows, job_->data.eval_rows}) {
    for (size_t i = 0; rows && i < rows->questions.size(); ++i)
      shape.data.held_bytes += bytes_of(rows->questions[i]);
  }
  if (has_data && trains_ && needs_.samples() && needs_.examples == ExampleKind::kSequence)
    require_prompts(job_->data.train);
  if (teacher_ && has_data) teacher_->check_data(job_->data, shape);
  if (teacher_) shape.teacher = teacher_->shape(shape);
  return shape;
}

std::optional<Tokenizer> JobCheck::take_tokenizer() {
  return edited_ ? std::optional(std::move(edited_->tokenizer)) : std::nullopt;
}

void JobCheck::open_weights(const fs::path& weights_folder) {
  job_->inputs.folders.push_back(job_->inputs.weights_folder = weights_folder);
  weights_ = PretrainedWeights::open(weights_folder, spec_);
}

void JobCheck::assemble() {
  job_->model.frozen = FrozenModel(*weights_);
  for (const InputAdapter& adapter : adapters_.frozen()) {
    AdapterSpec bound = bind(adapter);
    if (fuses_newest_ && &adapter == &adapters_.all().back())
      job_->model.adapter = take_low_rank(bound, job_->model.frozen, job_->placement.compute.dtype);
    job_->model.frozen.add(bound.changes);
  }
  job_->model.adapter.tied_embeddings = job_->model.frozen.sources().spec.tied_head;
  if (files_.adapter()) {
    job_->model.adapter = bind(*adapters_.top());
    job_->model.adapter.dropout = job_->config.adapter->dropout;
    freeze_base_tensors(job_->model.adapter, job_->model.frozen);
  }
  job_->model.frozen.resize_vocabulary(resized_.vocabulary);
  if (trains_ && !files_.adapter())
    job_->model.adapter = plan_new_adapter(adapter_request(job_->config), job_->model.frozen);
  add_token_rows(job_->model.adapter, new_ids_, job_->model.frozen, job_->config.origins);
  if (needs_.no_dropout && std::exchange(job_->model.adapter.dropout, 0) > 0 && trains_) {
    log::warn("{} is off under {}, whose loss its noise would distort",
              describe_key(job_->config.origins, "adapter.dropout"),
              objective_info(job_->config.train->objective).title);
  }
  if (needs_.reference) prepare_reference();
  job_->model.units = ModelUnits::divide(job_->model.frozen.frozen_weights());
  if (job_->data.questions) prepare_generation();
  if (needs_.samples()) prepare_sampling();
  if (trains_) announce_result();
  if (trains_ && edited_) warn_of_untrained_end(job_->model, job_->data.train, edited_->tokenizer, chat_);
  job_->inputs.fingerprints = {{"base", job_->model.frozen.base().fingerprint},
                               {"data", fingerprint_of(job_->data.train, job_->data.train_rows.get())},
                               {"eval_data", fingerprint_of(job_->data.eval, job_->data.eval_rows.get())},
                               {"adapter", adapters_.weights_fingerprint()},
                               {"base_config", config_fingerprint(files_.model_config())},
                               {"adapter_config", adapters_.scales_fingerprint()},
                               {"adapter_files", job_->inputs.adapter_files.fingerprint()}};
  if (teacher_) prepare_teacher();
}

void JobCheck::prepare_teacher() {
  job_->model.teacher = teacher_->assemble(job_->model, adapters_, trains_);
  job_->inputs.teacher_folders = teacher_->folders();
  job_->inputs.fingerprints["teacher"] = teacher_->fingerprint();
}

TextTools JobCheck::text_tools() const {
  return {edited_ ? &edited_->tokenizer : nullptr, chat_ ? &*chat_ : nullptr, prefers_chat_ && chat_};
}

// Whether what the config builds on, an adapter or a merged base, was trained in the chat template. An
// adapter that is evaluated stands in for adapter.init_from, whose rows' form it has taken over.
bool JobCheck::builds_on_chat() const {
  const std::span<const InputAdapter> below =
      job_->config.adapter->init_from ? adapters_.all() : adapters_.frozen();
  const std::optional<TrainedRows> rows =
      TrainedRows::read(below.empty() ? files_.model_config() : below.back().folder);
  return rows && rows->chat_template.value_or(false);
}

AdapterSpec JobCheck::bind(const InputAdapter& adapter) const {
  return adapter.bind(job_->model.frozen, *job_->model.storage.linear_codec, job_->config.model->path);
}

void JobCheck::prepare_reference() {
  if (files_.adapter()) {
    job_->model.reference = job_->model.adapter;
    return;
  }
  // A new adapter changes nothing yet, but for new tokens' embeddings and for layers that are trained in
  // full, which start from their unquantized weights.
  job_->model.reference = plan_new_adapter(adapter_request(job_->config), job_->model.frozen);
  std::erase_if(job_->model.reference->changes, [](const auto& entry) {
    return !entry.second.has(Role::kSaved) || is_embedding_or_head_path(entry.first);
  });
  add_token_rows(*job_->model.reference, new_ids_, job_->model.frozen, job_->config.origins);
}

// Greedy, as `peftrun generate` is by default.
void JobCheck::prepare_generation() {
  std::vector<Prompt> prompts;
  for (const Question& question : *job_->data.questions) prompts.push_back(question.prompt);
  const int64_t max_tokens = job_->config.eval->max_tokens;
  check_prompt_lengths(prompts, spec_, max_tokens);
  AnswerTokens answers = answer_tokens_for(prompts, text_tools());
  GenerationConfig generation = GenerationConfig::read(job_->inputs.weights_folder, {});
  generation.stop_tokens.insert(answers.ends.begin(), answers.ends.end());
  job_->generation =
      std::make_shared<GenerationTask>(edited_->tokenizer, std::move(prompts), std::move(generation),
                                       max_tokens, /*seed=*/0, std::move(answers.inner));
}

void JobCheck::prepare_sampling() {
  const Datasets& data = job_->data;
  check_room_for_answers({&data.train, &data.eval}, spec_, needs_.answer_tokens);
  bool is_chat = job_->inputs.rows.chat_template.value_or(false);
  for (const auto& rows : {data.train_rows, data.eval_rows})
    is_chat = is_chat || (rows && std::ranges::any_of(rows->questions, [](const Question& row) {
                            return row.prompt.is_chat;
                          }));
  job_->stop_tokens = GenerationConfig::read_stop_tokens(job_->inputs.weights_folder);
  if (!edited_) return;
  const AnswerTokens answers = answer_tokens_for({{.is_chat = is_chat && chat_}}, text_tools());
  job_->stop_tokens.insert(answers.ends.begin(), answers.ends.end());
  if (needs_.rewards.empty()) return;
  job_->text_of_answer = [tokenizer = std::make_shared<const Tokenizer>(edited_->tokenizer),
                          markers = answers.inner](const Prompt& prompt, std::span<const int32_t> ids) {
    StreamedText stream = StreamedText::of_answer(*tokenizer, prompt, markers);
    std::string text;
    for (const int32_t id : ids) text += stream.add(id);
    return text + stream.rest();
  };
}

// Also finds out now, not after training, whether the result can be saved.
void JobCheck::announce_result() const {
  const AdapterType combined = Combiner(job_->model.adapter, job_->model.frozen).type();
  const std::string_view notice = kind_of(combined).notice;
  if (!notice.empty()) log::info("{}", notice);
  if (const auto obstacle = obstacle_to_loading(job_->model.adapter, job_->model.frozen, combined))
    log::info("PEFT cannot load {}, so serving this adapter takes `peftrun merge` or output.merged",
              *obstacle);
  const auto embedding = job_->model.adapter.changes.find(Module::embedding(spec_).path);
  if (embedding == job_->model.adapter.changes.end()) return;
  if (job_->model.adapter.tied_embeddings && embedding->second.has(Role::kSaved))
    log::info("lm_head is tied to the embedding, so they are trained as one matrix");
  if (files_.adapter() && adapters_.top()->config->ties_weights && spec_.tied_head &&
      embedding->second.has(Role::kA)) {
    log::warn(
        "ensure_weight_tying is not kept for low-rank updates: the embedding's and lm_head's train apart "
        "from here on");
  }
}

}  // namespace peftrun
