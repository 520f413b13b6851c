#include "report/model_card.hpp"

#include <nlohmann/json.hpp>

#include "adapter/kinds.hpp"
#include "adapter/peft/expert_layouts.hpp"
#include "config/load.hpp"
#include "config/sections/data.hpp"
#include "config/sections/model.hpp"
#include "config/sections/train.hpp"
#include "core/files/home_folder.hpp"
#include "core/markup.hpp"
#include "core/strings.hpp"
#include "core/version.hpp"
#include "data/sources/source_files.hpp"
#include "objective/objective.hpp"
#include "report/figures.hpp"
#include "run/file_names.hpp"
#include "run/shared_names.hpp"

namespace peftrun {
namespace {

// A literal in YAML and in Python alike.
std::string literal(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

const ObjectiveKind& objective_of(const RunInfo& info) {
  return objective_kind(info.config.train->objective);
}

// The Hub rejects a card whose base_model or datasets are not its own ids.
std::string front_matter(const RunInfo& info, const AdapterSpec& saved) {
  const std::string& base = info.config.model->path;
  std::string text = "---\n";
  if (!fs::is_directory(base)) text += fmt::format("base_model: {}\n", literal(base));
  std::vector<std::string> datasets;
  for (const DataSource& source : info.config.data->train) {
    if (is_hub_dataset(source) && std::ranges::count(datasets, literal(source.path)) == 0)
      datasets.push_back(literal(source.path));
  }
  if (!datasets.empty()) text += fmt::format("datasets: [{}]\n", join(datasets));
  return text +
         fmt::format("library_name: peft\npipeline_tag: text-generation\ntags: [{}, {}, peftrun]\n---\n",
                     kind_of(saved.type).name, info.config.train->objective);
}

std::string teacher_sentence(const RunInfo& info) {
  const std::optional<TeacherConfig> teacher = needs_of(shareable_config(info.config)).teacher;
  if (!teacher) return {};
  const Codec* codec = info.model.teacher->storage.linear_codec;
  return fmt::format(" Its teacher was {} ({}){}.",
                     teacher->path ? markdown_text(*teacher->path) : "the same base",
                     codec == &codecs::kDense ? "unquantized" : codec->name,
                     teacher->adapter ? " with the adapter " + markdown_text(*teacher->adapter) : "");
}

std::string introduction(const RunInfo& info, const AdapterSpec& saved) {
  const ModelConfig& model = *info.config.model;
  const Codec* codec = info.model.storage.linear_codec;
  const bool is_quantized = codec != &codecs::kDense;
  return fmt::format(
      "\n# An adapter for {}\n\nIt is {}, trained by {} with peftrun {} on the {} base.{}{}\n",
      markdown_text(abbreviate_home(model.path)), saved.describe(), objective_of(info).info->title, version(),
      is_quantized ? fmt::format("{}-quantized", codec->name) : "unquantized",
      is_quantized ? " Load the base with the same quantization to get the model that was trained." : "",
      teacher_sentence(info));
}

std::string results(const RunInfo& info, const Datasets& data, const RunResult& result) {
  const auto& [history, planned_steps, final_step] = result;
  const bool is_last = final_step == std::ssize(history.steps);
  std::string text = fmt::format(
      "\n## Results\n\n![The {} over the steps]({})\n\n| | At the start | {} |\n|---|---:|---:|\n"
      "| Training loss, of one step | {:.4f} | {:.4f} |\n",
      objective_of(info).info->progress_name(), kLossChartFile,
      is_last ? "At the end" : fmt::format("This adapter, of step {}", final_step),
      history.steps.front().scores.loss, history.steps.at(final_step - 1).scores.loss);
  if (history.evaluation_at(final_step) == nullptr) return text;
  const EvalMetrics& before = history.evaluations.front();
  const EvalMetrics& after = *history.evaluation_at(final_step);
  text += fmt::format("| Held-out loss | {:.4f} | {:.4f} |\n", before.scores.loss, after.scores.loss);
  const Figure first = objective_of(info).figures(before.scores).front();
  const Figure last = objective_of(info).figures(after.scores).front();
  text += fmt::format("| Held-out {} | {} | {} |\n", first.name, format_value(first), format_value(last));
  for (const auto& [name, value] : after.answer_scores)
    text += fmt::format("| Held-out {} | {:.3f} | {:.3f} |\n", markdown_text(name), before["eval_" + name],
                        value);
  if (const EvalMetrics* best = history.best("eval_loss");
      best != nullptr && best != &after && objective_of(info).info->loss_shows_progress())
    text += fmt::format("\nThe held-out loss was lowest after step {}.\n", best->step);
  return text + fmt::format("\nHeld-out {}: {}.\n", objective_of(info).examples_noun(), data.eval.size());
}

std::string quantization_argument(const ModelConfig& model) {
  if (model.quantization == Quantization::kInt8) return "load_in_8bit=True";
  return fmt::format(R"(load_in_4bit=True, bnb_4bit_quant_type="{}", bnb_4bit_use_double_quant={})",
                     name_of(model.quantization), model.double_quant ? "True" : "False");
}

std::string python_usage(const RunInfo& info) {
  const ModelConfig& model = *info.config.model;
  const ModelSpec& base = info.model.frozen.base().spec;
  const bool quantizes = model.quantization != Quantization::kNone && !base.quantized;
  const char* const auto_class =
      base.family->config_section.empty() ? "AutoModelForCausalLM" : "AutoModelForImageTextToText";
  std::string code = fmt::format("from peft import PeftModel\nfrom transformers import {}{}\n\n", auto_class,
                                 quantizes ? ", BitsAndBytesConfig" : "");
  if (quantizes) code += fmt::format("quantization = BitsAndBytesConfig({})\n", quantization_argument(model));
  const BaseName name = base_name(info);
  const std::string folder = base_folder(info);
  const bool is_in_home = folder.starts_with('~');
  if (is_in_home) code = "from os.path import expanduser\n\n" + code;
  code += fmt::format("base = {}.from_pretrained({}{}{})\n", auto_class,
                      is_in_home ? "expanduser(" + literal(folder) + ")" : literal(name.path_or_id),
                      name.revision.empty() ? "" : ", revision=" + literal(name.revision),
                      quantizes ? ", quantization_config=quantization" : "");
  if (info.model.units.spec.vocabulary != base.vocabulary)
    code += fmt::format("base.resize_token_embeddings({})\n", info.model.units.spec.vocabulary);
  return code + "model = PeftModel.from_pretrained(base, ADAPTER)\n";
}

std::string usage(const RunInfo& info, const AdapterSpec& saved) {
  const std::string text = "\n## Use\n\n`ADAPTER` stands for this folder, or its id on the Hub.\n\n" +
                           markdown_block("sh", generate_command(info, "ADAPTER", std::nullopt) +
                                                    "\npeftrun merge ADAPTER --output merged\n");
  if (kind_of(saved.type).peft_type != "LORA" ||
      obstacle_to_loading(info.model.adapter, info.model.frozen, saved.type))
    return text + "\nPEFT cannot load this adapter, but transformers loads its merge.\n";
  return text + "\n" + markdown_block("python", python_usage(info));
}

std::string settings(const RunInfo& info, const Datasets& data, const History& history) {
  const TrainConfig& train = *info.config.train;
  const Config config = shareable_config(info.config);
  const OrderedJson spelled = to_json(config).at("train");
  std::vector<std::string> sources;
  sources.reserve(info.config.data->train.size());
  for (const DataSource& source : config.data->train) sources.push_back(markdown_text(source.path));
  const char* const examples = objective_of(info).examples_noun();
  return fmt::format(
      "\n## Settings\n\n| Setting | Value |\n|---|---|\n| Data | {} |\n| Training {} | {} |\n| Steps | {} |\n"
      "| Tokens | {} |\n| Batch | {} {} |\n| Learning rate | {:g}, {} |\n| Computed in | {} |\n\n"
      "<details>\n<summary>Every setting, as a config for <code>peftrun "
      "train</code></summary>\n\n{}\n</details>\n",
      join(sources), examples, data.train.size(), history.steps.size(), history.tokens(),
      train.batch_tokens.value_or(train.batch_size), train.batch_tokens ? "tokens" : examples,
      train.learning_rate, markdown_text(spelled.at("schedule").get<std::string>()), dtype_name(info.dtype),
      markdown_block("yaml", to_yaml(config)));
}

}  // namespace

std::string model_card(const RunInfo& info, const Datasets& data, const AdapterSpec& saved,
                       const RunResult& result) {
  return front_matter(info, saved) + introduction(info, saved) + results(info, data, result) +
         usage(info, saved) + settings(info, data, result.history);
}

std::string generate_command(const RunInfo& info, const std::string& adapter,
                             const std::optional<std::string>& prompt) {
  return fmt::format("peftrun generate {}{} --prompt {}", shell_path(adapter),
                     info.inputs.rows.chat_template.value_or(false) ? "" : " --raw",
                     shell_word(prompt.value_or("Your prompt")));
}

}  // namespace peftrun
