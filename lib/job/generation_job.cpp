#include "job/generation_job.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "adapter/peft/trained_base.hpp"
#include "config/overrides.hpp"
#include "config/sections/data.hpp"
#include "config/sections/distributed.hpp"
#include "config/sections/model.hpp"
#include "config/sections/tokenizer.hpp"
#include "config/sections/train.hpp"
#include "core/console/log.hpp"
#include "core/sha256.hpp"
#include "data/chat_setup.hpp"
#include "job/job_files.hpp"
#include "job/model_settings.hpp"
#include "job/prompt_checks.hpp"

namespace peftrun {
namespace {

// A whole section ends in a dot.
constexpr std::array<std::string_view, 8> kUsedSettings{
    "model.",      "tokenizer.",     "distributed.", "data.columns",
    "data.ignore", "data.reasoning", "train.seed",   "train.micro_batch_tokens"};

Config read_config(const GenerationRequest& request) {
  if (request.prompt.has_value() == request.prompts_file.has_value())
    throw InputError("generate takes either --prompt TEXT or --prompts FILE; give one of them");
  Config config = config_from_overrides(request.overrides);
  for (const auto& origin : config.origins) {
    const std::string& key = origin.first;
    if (key == "model.path") {
      throw InputError("{}: generate takes the model as its first argument, and an adapter's with --base",
                       describe_key(config.origins, key));
    }
    if (std::ranges::any_of(kUsedSettings, [&](std::string_view used) { return key.starts_with(used); }))
      continue;
    throw InputError(
        "{}: it has no effect on generate; remove it. The settings that do are those of model, tokenizer and "
        "distributed, data.columns, data.ignore, data.reasoning, train.seed and train.micro_batch_tokens",
        describe_key(config.origins, key));
  }
  const SamplingRequest& sampling = request.sampling;
  if (sampling.temperature == 0 && (sampling.top_k || sampling.top_p))
    throw InputError("--top-k and --top-p are for sampling; also give a --temperature above 0");
  config.model->path = request.base.value_or(request.model);
  if (request.base) config.model->base_adapters.insert(config.model->base_adapters.begin(), request.model);
  return config;
}

JobFiles find_files(Config& config, const GenerationRequest& request, World& world) {
  try {
    return {config, std::nullopt, world};
  } catch (const AgreedFailure& failure) {
    const bool is_at_named_base = !request.base && config.model->path != request.model;
    if (!is_at_named_base || failure.code() != ExitCode::kBadInput) throw;
    throw AgreedFailure(failure.code(),
                        fmt::format("{}\nIf the base that the adapter names has moved, give it with --base.",
                                    failure.what()));
  }
}

// Settings that the user left open are those that the newest adapter was trained with.
void follow_training(Config& config, const std::vector<fs::path>& adapters, const TrainedRows& rows) {
  const std::optional<TrainedBase> trained =
      adapters.empty() ? std::nullopt : TrainedBase::read(adapters.back());
  ModelConfig recorded = *config.model;
  set_quantization(recorded, trained ? *trained->codec : codecs::kDense);
  const auto is_open = [&](const char* key) { return !config.origins.contains(key); };
  if (is_open("model.double_quant")) config.model->double_quant = recorded.double_quant;
  if (is_open("tokenizer.template_args")) config.tokenizer->template_args = rows.template_args;
  config.data->empty_system = rows.empty_system;
  if (!is_open("model.quantization")) return;
  config.model->quantization = recorded.quantization;
  // A codec that cannot quantize comes with the base, or not at all.
  if (trained && trained->codec->quantize != nullptr) {
    log::info("the adapter was trained on a base with {}, and runs on the same", trained->codec->describe());
  } else if (!trained && !adapters.empty()) {
    log::info(
        "the adapter does not record its base's quantization, so it runs on the original weights; pass "
        "model.quantization=nf4 if it was trained on NF4");
  }
}

std::vector<Prompt> encode_prompts(const GenerationRequest& request, const Config& config,
                                   const TrainedRows& rows, const TextTools& text, const ModelSpec& spec) {
  const bool asks_for_chat =
      request.chat || request.system || config.origins.contains("tokenizer.chat_template");
  const PromptRules rules{
      .encoding = {.tokenizer = text.tokenizer,
                   .chat_template = request.raw ? nullptr : text.chat_template,
                   .vocabulary = spec.vocabulary,
                   .empty_system =
                       config.data->empty_system && !request.system && has_system_turn(text.chat_template),
                   .reasoning = config.data->reasoning,
                   .ignore = config.data->ignore},
      .system = request.system,
      .keeps_text = !asks_for_chat && !rows.chat_template.value_or(true),
      .text_is_instruction = !request.raw && rows.format == "alpaca" && rows.chat_template == false};
  if (!request.raw && text.chat_template == nullptr) {
    if (request.system) {
      throw InputError(
          "--system: the model has no chat template to put it in; write it into the prompt, or set "
          "tokenizer.chat_template");
    }
    if (request.chat) throw InputError("--chat: the model has no chat template; set tokenizer.chat_template");
  }
  if (rules.text_is_instruction && (rules.keeps_text || text.chat_template == nullptr)) {
    log::info(
        "training put instructions behind Alpaca's preamble, so a text goes there too; --raw leaves it out");
  } else if (!request.raw && text.chat_template == nullptr) {
    log::info("there is no chat template, so the prompt stands as it is");
  } else if (!request.raw && rules.keeps_text) {
    log::info("training used {} rows without the chat template, so a text stands as it is; --chat applies it",
              rows.format);
  }
  std::vector<Prompt> prompts = request.prompt
                                    ? std::vector{encode_prompt(*request.prompt, "--prompt", rules)}
                                    : read_prompts(*request.prompts_file, config.data->columns, rules);
  check_prompt_lengths(prompts, spec, request.max_tokens);
  return prompts;
}

std::string fingerprint(const std::vector<Prompt>& prompts, const std::set<int32_t>& stop_tokens) {
  Sha256 hash;
  for (const Prompt& prompt : prompts) hash.add(fmt::format("{}\n", fmt::join(prompt.ids, " ")));
  hash.add(fmt::format("{}", fmt::join(stop_tokens, " ")));
  return hash.finish();
}

}  // namespace

GenerationJob check_generation(const GenerationRequest& request, World& world) {
  Config config = world.phase("check", [&] { return read_config(request); });
  world.expect_progress(config.distributed->timeout_seconds);
  JobFiles files = find_files(config, request, world);
  const TrainedRows rows = world.phase("check", [&] {
    const std::vector<fs::path>& adapters = files.base_adapters();
    TrainedRows trained =
        TrainedRows::read(adapters.empty() ? files.model_config() : adapters.back()).value_or(TrainedRows());
    follow_training(config, adapters, trained);
    return trained;
  });

  std::vector<Prompt> prompts;
  AnswerTokens answers;
  const ReadInput read_input = [&](const TextTools& text, const ModelSpec& spec) {
    prompts = encode_prompts(request, config, rows, text, spec);
    answers = answer_tokens_for(prompts, text);
  };
  ModelJob checked = check_model(config, files, read_input, world);
  GenerationConfig generation = world.phase(
      "check", [&] { return GenerationConfig::read(checked.job.inputs.weights_folder, request.sampling); });
  generation.stop_tokens.insert(answers.ends.begin(), answers.ends.end());
  world.check_same("list of prompts or of stop tokens", fingerprint(prompts, generation.stop_tokens));
  return {std::move(checked.job),
          {std::move(checked.tokenizer), std::move(prompts), std::move(generation), request.max_tokens,
           config.train->seed, std::move(answers.inner)}};
}

}  // namespace peftrun
