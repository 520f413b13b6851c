#include "export/export.hpp"

#include <algorithm>

#include "adapter/peft/trained_base.hpp"
#include "adapter/setup/fit.hpp"
#include "core/console/log.hpp"
#include "core/files/folders.hpp"
#include "core/markup.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "export/export_source.hpp"
#include "export/file_types.hpp"
#include "export/lora_tensors.hpp"
#include "export/model_tensors.hpp"
#include "export/prompts/modelfile.hpp"

namespace peftrun::gguf {
namespace {

fs::path modelfile_beside(fs::path file) { return file.replace_extension(".Modelfile"); }

// Where the Modelfile of a LoRA expects its base.
fs::path base_beside(fs::path file) { return file.replace_extension().concat("-base.gguf"); }

// "SmolLM2-135M", of a hub id or a folder.
std::string last_part_of(const std::string& name) {
  return (fs::absolute(name) / "").lexically_normal().parent_path().filename().string();
}

void check_output(const ExportRequest& request) {
  const fs::path file = request.output;
  if (file.extension() != ".gguf" || !can_be_quoted(file.filename().string())) {
    throw InputError(
        "--output: '{}' is not a file's name that ends in .gguf and has no double quote or control "
        "character; give one such as model.gguf",
        request.output);
  }
  for (const fs::path& path : {file, modelfile_beside(file)}) {
    if (fs::is_directory(path))
      throw InputError("{}: it is a folder; choose another --output", path.string());
    if (has_entry(path) && !request.overwrite)
      throw InputError("{}: it exists; pass --overwrite to replace it, or choose another --output",
                       path.string());
  }
  check_writable_folder(fs::absolute(file).parent_path());
}

// Returns the GGUF file's size. Neither file appears before both are whole.
int64_t write_files(const ExportRequest& request, const FileType& type, Metadata metadata,
                    std::vector<FileTensor> tensors, const std::string& modelfile, int threads) {
  type.assign(tensors);
  metadata["general.file_type"] = type.id;
  metadata["general.quantization_version"] = uint32_t{2};
  StagedGguf file(request.output, metadata, tensors, threads);
  check_output(request);  // Another job may have taken the name since.
  StagedFile beside(modelfile_beside(request.output), modelfile);
  file.commit();
  beside.commit();
  return file.bytes();
}

int64_t export_model(const ExportRequest& request, ExportSource& source, const FileType& type, int threads) {
  const std::optional<StoredAdapter>& adapter = source.adapter();
  const int64_t vocabulary =
      adapter ? vocabulary_of(adapter->spec.changes, source.spec().vocabulary) : source.spec().vocabulary;
  ExportedTokenizer tokenizer =
      ExportedTokenizer::read(source.fetch_tokenizers(), vocabulary, last_part_of(source.model_name()));

  FrozenModel weights(PretrainedWeights::open(source.fetch_weights(), source.spec()));
  MergeTarget target;
  if (adapter) {
    weights.add(bind_to_model(*adapter, weights).changes);
    const std::optional<TrainedBase> trained = TrainedBase::read(adapter->folder);
    if (trained) trained->warn_if_not(weights.base().fingerprint, source.model_name());
    target = MergeTarget::choose(request.onto, trained, source.spec());
  }
  // The adapter may have added tokens or biases, or untied the head.
  const ModelSpec& merged = weights.sources().spec;
  ensure(merged.vocabulary == vocabulary, "the tokenizer is written for the merged embedding");
  Hyperparameters model = Hyperparameters::read(merged, source.config_folder(), request.model);
  for (const std::string& warning : model.warnings) log::warn("{}", warning);
  if (!weights.base().other_parts.empty())
    log::info(
        "only the text decoder is exported; {} tensors of other parts, such as a vision tower, are left out",
        weights.base().other_parts.size());

  const std::string modelfile = modelfile_text(fs::path(request.output).filename(), std::nullopt, tokenizer);
  model.metadata.merge(tokenizer.metadata);
  model.metadata["general.type"] = std::string("model");
  return write_files(request, type, std::move(model.metadata), model_tensors(weights, target, model),
                     modelfile, threads);
}

// PEFT may store an unchanged copy of the embedding, and only the base's weights can show that it is one.
AdapterSpec adapter_without_copies(ExportSource& source) {
  const StoredAdapter& adapter = *source.adapter();
  const auto has_copy = [](const auto& entry) { return entry.second.has(Role::kBase); };
  if (std::ranges::none_of(adapter.spec.changes, has_copy)) return adapter.spec;
  return bind_to_model(adapter, FrozenModel(PretrainedWeights::open(source.fetch_weights(), source.spec())));
}

int64_t export_lora(const ExportRequest& request, ExportSource& source, const Hyperparameters& model,
                    const FileType& type, int threads) {
  LoraFile lora = LoraFile::of(adapter_without_copies(source), request.model, source.spec(), model);
  const int64_t vocabulary = source.spec().vocabulary;
  const ExportedTokenizer tokenizer = ExportedTokenizer::read(source.fetch_tokenizers(), vocabulary, "");
  const TokenizerChanges changes = TokenizerChanges::between(source.config_folder(), tokenizer, vocabulary);
  if (changes.has_other_tokens)
    refuse_as_lora(request.model, "its tokenizer has other tokens than its base's");
  if (changes.has_other_template) {
    log::warn(
        "the adapter is not prompted as its base is, and a LoRA file holds no chat template. The Modelfile "
        "has the adapter's; for llama.cpp, format prompts yourself or leave out --adapter-only");
  }
  const fs::path file = request.output;
  return write_files(request, type, std::move(lora.metadata), std::move(lora.tensors),
                     modelfile_text(base_beside(file).filename(), file.filename().string(), tokenizer),
                     threads);
}

std::string commands_to_serve(const ExportRequest& request, const ExportSource& source) {
  const std::string file = shell_path(request.output);
  const std::string base = shell_path(base_beside(request.output).string());
  std::string text = "\nNext:\n";
  if (request.adapter_only) {
    if (!fs::exists(base_beside(request.output)))
      text += fmt::format("  peftrun export {} --output {}\n", shell_path(source.model_name()), base);
    text += fmt::format("  llama-cli -m {} --lora {}\n", base, file);
  } else {
    text += fmt::format("  llama-cli -m {}\n", file);
  }
  return text +
         fmt::format("  ollama create tuned -f {}\n", shell_path(modelfile_beside(request.output).string()));
}

}  // namespace
}  // namespace peftrun::gguf

std::string peftrun::export_gguf(const ExportRequest& request, int threads) {
  using namespace gguf;
  const Stopwatch stopwatch;
  const FileType type = FileType::named(request.type.value_or(request.adapter_only ? "f32" : "q8_0"));
  if (request.adapter_only && request.onto != Onto::kAuto)
    throw InputError(
        "--onto chooses the weights to merge into, and --adapter-only merges nothing; leave one out");
  check_output(request);
  ExportSource source(request);
  const Hyperparameters base =
      Hyperparameters::read(source.spec(), source.config_folder(), source.model_name());
  const int64_t bytes = request.adapter_only ? export_lora(request, source, base, type, threads)
                                             : export_model(request, source, type, threads);
  const std::string what = !source.adapter() ? request.model
                           : request.adapter_only
                               ? source.adapter()->spec.describe()
                               : source.adapter()->spec.describe() + ", merged into its base,";
  return fmt::format("Exported {} to {} ({}, {}) in {}.\n{}", what, request.output, type.name,
                     format_bytes(bytes), format_duration(stopwatch.seconds()),
                     commands_to_serve(request, source));
}
