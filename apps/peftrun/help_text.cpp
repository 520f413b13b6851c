#include "help_text.hpp"

#include <fmt/format.h>

#include <array>

#include "core/built_with.hpp"
#include "core/files/program_folder.hpp"
#include "core/strings.hpp"
#include "core/version.hpp"
#include "doctor/versions.hpp"

namespace peftrun {
namespace {

struct UsageExample {
  std::string_view command;
  std::string_view purpose;
  std::string_view line;
};

constexpr auto kExamples = std::to_array<UsageExample>({
    {"", "See the examples as the model will, before any weights load", "peftrun preview job.yaml"},
    {"", "Train on all GPUs, into outputs/job", "peftrun train job.yaml --ranks auto"},
    {"", "Try the result", "peftrun generate outputs/job --prompt 'Hello'"},
    {"", "Make a plain model of the result", "peftrun merge outputs/job --output merged"},
    {"", "Read about a command", "peftrun train --help"},
    {"train", "On two GPUs, into outputs/job; after a stop, the same command resumes",
     "peftrun train job.yaml --ranks 2"},
    {"train", "On two hosts with eight GPUs each", "mpirun -n 16 --host a:8,b:8 peftrun train job.yaml"},
    {"train", "With other settings, into another folder",
     "peftrun train job.yaml adapter.type=dora train.epochs=3 output.dir=outputs/dora"},
    {"train", "Afresh, saving and stopping within four hours",
     "peftrun train job.yaml --overwrite --stop-after 4h"},
    {"sweep", "Four trials over one base, into outputs/job/trial-N",
     "peftrun sweep job.yaml data.eval=5% 'sweep={train.learning_rate: [1e-4, 3e-4], adapter.rank: [8, "
     "16]}'"},
    {"sweep", "How many fit at once", "peftrun plan job.yaml 'sweep.adapter.rank=[8, 16, 32]'"},
    {"eval", "The loss before training", "peftrun eval job.yaml"},
    {"eval", "And after it, on other data",
     "peftrun eval job.yaml data.eval=test.jsonl --adapter outputs/job --json"},
    {"eval", "The answers of the adapter and of its base, by their last number",
     "peftrun eval job.yaml eval.scorers=number --adapter outputs/job --generate --compare"},
    {"plan", "Whether the job fits this machine, and with which settings", "peftrun plan job.yaml"},
    {"plan", "For two 24 GB GPUs, from any machine", "peftrun plan job.yaml --ranks 2 --memory 24GB"},
    {"prepare", "On a node with a network", "peftrun prepare job.yaml"},
    {"prepare", "Then on one without", "HF_HUB_OFFLINE=1 peftrun train job.yaml --ranks auto"},
    {"show-config", "See what an override does",
     "peftrun show-config job.yaml 'adapter.targets=[q_proj, v_proj]'"},
    {"show-config", "Keep every setting in a file", "peftrun show-config job.yaml > full.yaml"},
    {"preview", "Two examples, with their trained tokens marked", "peftrun preview job.yaml --rows 2"},
    {"preview", "How many examples a shorter limit would truncate or drop",
     "peftrun preview job.yaml data.max_length=512 --rows 0"},
    {"merge", "Into the original weights, to serve or to quantize",
     "peftrun merge outputs/job --output merged"},
    {"merge", "Exactly the model that was trained, as float32",
     "peftrun merge outputs/job --output merged-exact --onto quantized --dtype float32"},
    {"export", "The adapter merged into its base, in 8 bits", "peftrun export outputs/job --output job.gguf"},
    {"export", "In 4 bits", "peftrun export outputs/job --output job-q4.gguf --type q4_k_m"},
    {"export", "The adapter alone", "peftrun export outputs/job --output job-lora.gguf --adapter-only"},
    {"inspect-adapter", "What it holds, and any faults", "peftrun inspect-adapter outputs/job"},
    {"inspect-adapter", "Write a clean copy, with another alpha",
     "peftrun inspect-adapter outputs/job --repair repaired --set alpha=16"},
    {"push", "See what would be uploaded", "peftrun push outputs/job me/my-adapter --dry-run"},
    {"push", "To a private repository; after a cut, the same command goes on",
     "peftrun push outputs/job me/my-adapter"},
    {"push", "A merged model, for everyone", "peftrun push merged me/my-model --public"},
    {"generate", "An adapter's likeliest answer", "peftrun generate outputs/job --prompt 'Hello'"},
    {"generate", "A sampled continuation, without the chat template",
     "peftrun generate merged --raw --prompt 'Once upon a time' --temperature 0.8"},
    {"generate", "A file's prompts, with the base spread over two GPUs",
     "peftrun generate outputs/job --prompts prompts.txt --json --ranks 2"},
    {"doctor", "Before a first run on all GPUs", "peftrun doctor --ranks auto"},
    {"doctor", "On the CPU, for a script to read", "peftrun doctor --device cpu --json"},
});

constexpr std::string_view kSmallestConfig =
    "\nA config needs only a model and data. This is job.yaml:\n"
    "  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}\n"
    "  data: {train: chats.jsonl}\n";

// Where `cmake --install` or pip puts them. A wheel's program lies apart from them, so its launcher gives the
// prefix.
std::string installed_files() {
  const std::filesystem::path prefix =
      environment_variable("PEFTRUN_PREFIX").value_or(program_folder().parent_path());
  const std::filesystem::path share = prefix / "share";
  std::error_code absent;
  if (!std::filesystem::exists(share / "peftrun", absent)) return {};
  return escape_controls(fmt::format("\nExample configs: {}\nThe manual:      {}\n",
                                     (share / "peftrun/configs").string(), (share / "doc/peftrun").string()));
}

}  // namespace

std::string examples_of(std::string_view command) {
  std::string text = "\nEXAMPLES:\n";
  for (const UsageExample& example : kExamples) {
    if (example.command == command) text += fmt::format("  # {}\n  {}\n", example.purpose, example.line);
  }
  if (command.empty() || command == "train") text.append(kSmallestConfig).append(installed_files());
  return text;
}

std::string version_text() {
  std::string text = fmt::format("peftrun {}\n", version());
  auto libraries = library_versions();
  libraries.erase("peftrun");
  libraries.try_emplace("CUDA", "not in this build");
  for (const auto& [name, number] : libraries) text += fmt::format("{:<9} {}\n", name, number);
  return text + fmt::format("Built with {}", built_with());
}

}  // namespace peftrun
