#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <sstream>

#include "core/strings.hpp"
#include "help_text.hpp"

namespace peftrun {
namespace {

// CLI11 would only say that a command is required.
void check_command_name(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0) return;
  throw InputError("'{}' is not a command of this version; did you mean {}? The commands are {}", word,
                   nearest_name(word, names), join(names));
}

template <typename Value>
void add_choice(CLI::App& command, const char* flag, Value& value,
                const std::map<std::string, Value>& choices, const char* help) {
  command
      .add_option_function<std::string>(
          flag, [&value, choices](const std::string& name) { value = choices.at(name); }, help)
      ->check(CLI::IsMember(choices));
}

void add_train_options(CLI::App& command, TrainOptions& options) {
  command.add_flag("--overwrite", options.overwrite,
                   "Replace the finished or other run that the output folder holds");
  command.add_option(
      "--stop-after", options.stop_after,
      "Save and exit 75 after so many steps (100), within a time (3h50m), or never; under Slurm the "
      "default is the job's end");
}

void add_onto_option(CLI::App& command, Onto& onto) {
  add_choice(command, "--onto", onto,
             {{"auto", Onto::kAuto}, {"original", Onto::kOriginal}, {"quantized", Onto::kQuantized}},
             "The base's weights; auto takes the original ones, so the merge can be quantized again");
}

void add_merge_options(CLI::App& command, MergeRequest& request) {
  command.add_option("ADAPTER", request.adapter, "A folder or a hub id")->required();
  command.add_option("--output", request.output, "The folder for the merged model")->required();
  command.add_option("--base", request.base, "The base model, if not the one that the adapter names");
  add_onto_option(command, request.onto);
  add_choice(command, "--dtype", request.dtype,
             {{"auto", Precision::kAuto},
              {"bfloat16", Precision::kBFloat16},
              {"float16", Precision::kFloat16},
              {"float32", Precision::kFloat32}},
             "The merged weights' type; auto keeps the base's");
  command.add_flag("--overwrite", request.overwrite, "Replace the model that the output folder holds");
}

void add_export_options(CLI::App& command, ExportRequest& request) {
  command.add_option("MODEL", request.model, "An adapter or a model, as a folder or a hub id")
      ->required()
      ->type_name("");
  command.add_option("--output", request.output, "The file; a Modelfile for Ollama goes beside it")
      ->required()
      ->type_name("FILE.gguf");
  command.add_option(
      "--type", request.type,
      "Of the weights: " + export_type_names() + "; q8_0 by default, and f32 with --adapter-only");
  command.add_flag("--adapter-only", request.adapter_only,
                   "Write a LoRA for llama.cpp's --lora, without its base");
  command.add_option("--base", request.base, "The base model, if not the one that the adapter names");
  add_onto_option(command, request.onto);
  command.add_flag("--overwrite", request.overwrite, "Replace the file and its Modelfile");
}

void add_plan_options(CLI::App& command, PlanOptions& options) {
  const auto ranks = CLI::Range(1, 65536).description("");
  command.add_option("--ranks", options.machine.ranks, "Of the job; 1 by default")
      ->check(ranks)
      ->type_name("N");
  command.add_option("--ranks-per-host", options.machine.ranks_per_host, "All of them by default")
      ->check(ranks)
      ->type_name("N");
  command
      .add_option("--memory", options.machine.memory,
                  "Of each GPU, such as 24GiB; with distributed.device=cpu, of each rank")
      ->type_name("SIZE");
  command.add_option("--host-memory", options.machine.host_memory, "Of each host")->type_name("SIZE");
  command.add_flag("--json", options.json, "Print one JSON document");
}

void add_inspect_options(CLI::App& command, InspectOptions& options) {
  command.add_option("ADAPTER", options.request.adapter, "A folder or a hub id")->required();
  command.add_option("--base", options.request.base,
                     "Also check that it fits this model; only its config is read");
  command.add_flag("--json", options.json, "Print one JSON document");
  CLI::Option* repair = command.add_option("--repair", options.request.repair,
                                           "Write a clean copy to this folder, and report on that");
  command
      .add_option("--set", options.request.settings,
                  "For the copy: alpha=N, rslora=true or false, base=MODEL")
      ->needs(repair)
      ->allow_extra_args(false);
}

void add_push_options(CLI::App& command, PushRequest& request) {
  command.add_option("FOLDER", request.folder, "A finished adapter, or a model")->required()->type_name("");
  command.add_option("REPO", request.repo, "OWNER/NAME, or NAME for your own account")
      ->required()
      ->type_name("");
  command.add_flag("--public", request.is_public, "Let everyone see it; without this it is private");
  command.add_flag("--dry-run", request.is_dry_run, "Check and list the files, and contact no server");
}

void add_ranks_option(CLI::App& command, CommandLine& line) {
  const auto read = [&line](const std::string& text) {
    line.has_auto_ranks = text == "auto";
    if (line.has_auto_ranks) return;
    int count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || end != text.data() + text.size() || count < 1)
      throw CLI::ValidationError("--ranks", fmt::format("'{}' is not a count from 1, or auto", text));
    line.ranks = count;
  };
  command
      .add_option_function<std::string>("--ranks", read,
                                        "Start so many ranks on this host; auto is one for each visible GPU")
      ->type_name("N|auto");
}

// CLI11's own range lets NaN through.
CLI::Validator number_between(double least, double most, const char* allowed) {
  return {[=](const std::string& text) {
            double value = 0;
            const bool fits = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
            return fits ? "" : fmt::format("'{}' is not {}", text, allowed);
          },
          ""};
}

void add_generate_options(CLI::App& command, GenerateOptions& options) {
  constexpr double kLarge = 1e9;
  constexpr double kSmall = 1e-9;
  GenerationRequest& request = options.request;
  command.add_option("MODEL", request.model, "A model or an adapter, as a folder or a hub id")
      ->required()
      ->type_name("");
  command
      .add_option("OVERRIDES", request.overrides, "Settings, such as model.quantization=nf4 or train.seed=1")
      ->type_name("KEY=VALUE");
  // Unlike an optional, this takes an empty text as given.
  command.add_option_function<std::string>(
      "--prompt", [&request](const std::string& text) { request.prompt = text; }, "The text to answer");
  command.add_option("--prompts", request.prompts_file, "Or a prompt on each line, or a data file's rows")
      ->type_name("FILE");
  command.add_option("--base", request.base, "The base model, if not the one that the adapter names");
  CLI::Option* raw = command.add_flag("--raw", request.raw, "Continue the text, without the chat template");
  command
      .add_flag("--chat", request.chat, "Use the chat template, though the adapter was trained without it")
      ->excludes(raw);
  command.add_option("--system", request.system, "A system message, for prompts that have none")
      ->excludes(raw);
  command
      .add_option("--max-tokens", request.max_tokens, "The most tokens to add to a prompt; 256 by default")
      ->check(number_between(1, kLarge, "a count from 1 to 1000000000"));
  SamplingRequest& sampling = request.sampling;
  command.add_option("--temperature", sampling.temperature, "0, the default, decodes greedily")
      ->check(number_between(0, kLarge, "a number from 0"));
  command.add_option("--top-k", sampling.top_k, "Sample from so many likeliest tokens, or with 0 from all")
      ->check(number_between(0, kLarge, "a count from 0"));
  command.add_option("--top-p", sampling.top_p, "Sample from the likeliest tokens that hold this share")
      ->check(number_between(kSmall, 1, "a share above 0, up to 1"));
  command
      .add_option("--repetition-penalty", sampling.repetition_penalty,
                  "Above 1, lowers tokens that have come")
      ->check(number_between(kSmall, kLarge, "a number above 0"));
  command.add_flag("--json", options.json, "Print one JSON document");
}

}  // namespace

CommandLine CommandLine::parse(int count, const char* const* arguments) {
  CommandLine line;
  CLI::App app(
      "Fine-tunes a quantized, sharded language model. --ranks auto uses all of this host's GPUs, and "
      "mpirun or srun several hosts.",
      "peftrun");
  app.set_version_flag("--version", version_text);
  app.require_subcommand(1);
  const auto add_command = [&](Command command, const char* name, const char* description) -> CLI::App& {
    return *app.add_subcommand(name, description)->callback([&line, command] { line.command = command; });
  };
  const auto add_job_command = [&](Command command, const char* name, const char* description) -> CLI::App& {
    CLI::App& added = add_command(command, name, description);
    added.add_option("CONFIG", line.config_file, "A YAML config")->required()->type_name("");
    added
        .add_option("OVERRIDES", line.overrides, "Settings that win over the file's, such as train.epochs=3")
        ->type_name("KEY=VALUE");
    return added;
  };

  CLI::App& train =
      add_job_command(Command::kTrain, "train", "Train an adapter, or resume from a checkpoint");
  add_train_options(train, line.train);
  CLI::App& sweep =
      add_job_command(Command::kSweep, "sweep",
                      "Train each combination of the sweep section's values over one base, and rank them");
  add_train_options(sweep, line.sweep.train);
  sweep.add_flag("--json", line.sweep.json, "Print one JSON document");
  CLI::App& eval = add_job_command(Command::kEval, "eval",
                                   "Measure the loss and perplexity on data.eval, or else on data.train");
  CLI::Option* adapter = eval.add_option("--adapter", line.eval.adapter,
                                         "A folder or a hub id; without it, the config's model is measured");
  eval.add_flag("--generate", line.eval.generate, "Also generate answers, and judge them with eval.scorers");
  eval.add_flag("--compare", line.eval.compare, "Also measure the base without the adapter, and show both")
      ->needs(adapter);
  eval.add_flag("--json", line.eval.json, "Print one JSON document");
  add_job_command(Command::kPrepare, "prepare", "Download and tokenize, so that train needs no network");
  add_job_command(Command::kShowConfig, "show-config",
                  "Print every setting, with defaults and overrides applied");
  CLI::App& preview =
      add_job_command(Command::kPreview, "preview",
                      "Show examples as the model sees them, and their lengths; loads no weights");
  preview.add_option("--rows", line.preview.rows, "How many to show; 5 by default")
      ->check(CLI::Range(int64_t{0}, std::numeric_limits<int64_t>::max()).description(""));
  preview.add_flag("--json", line.preview.json, "Print one JSON document");
  add_plan_options(
      add_job_command(Command::kPlan, "plan", "Predict memory, traffic and steps; loads no weights"),
      line.plan);
  add_merge_options(add_command(Command::kMerge, "merge", "Merge an adapter into its base, as a plain model"),
                    line.merge);
  add_export_options(add_command(Command::kExport, "export",
                                 "Write a model or an adapter as GGUF, for llama.cpp and Ollama"),
                     line.gguf);
  add_inspect_options(add_command(Command::kInspectAdapter, "inspect-adapter",
                                  "Describe an adapter, and what is wrong with it"),
                      line.inspect);
  add_push_options(
      add_command(Command::kPush, "push", "Upload an adapter or a model to the Hugging Face Hub"), line.push);
  add_generate_options(
      add_command(Command::kGenerate, "generate", "Continue a prompt with a model or an adapter"),
      line.generate);
  CLI::App& doctor = add_command(Command::kDoctor, "doctor",
                                 "Check the kernels, the collectives and training on this hardware");
  doctor.add_flag("--json", line.doctor.json, "Print one JSON document");
  add_choice(doctor, "--device", line.doctor.device,
             {{"auto", DeviceChoice::kAuto}, {"cuda", DeviceChoice::kCuda}, {"cpu", DeviceChoice::kCpu}},
             "As distributed.device; auto by default");

  for (const char* name : {"train", "sweep", "eval", "generate", "merge", "doctor"})
    add_ranks_option(*app.get_subcommand(name), line);

  if (count > 1) check_command_name(app, arguments[1]);
  const auto chosen_command = [&] {
    return app.get_subcommands().empty() ? std::string() : app.get_subcommands().front()->get_name();
  };
  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    if (app.get_version_ptr()->count() == 0) text << examples_of(chosen_command());
    return {.text = text.str()};
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see `peftrun {}--help`", error.what(),
                     chosen_command().empty() ? "" : chosen_command() + " ");
  }
  return line;
}

}  // namespace peftrun
