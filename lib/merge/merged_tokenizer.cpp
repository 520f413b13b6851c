#include "merge/merged_tokenizer.hpp"

#include <array>

#include "adapter/peft/trained_rows.hpp"
#include "core/console/log.hpp"
#include "data/chat_setup.hpp"
#include "model/model_spec.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"

namespace peftrun {
namespace {

// Whatever the run's rows were: text and token ids may hold chats that were rendered before.
std::vector<int32_t> find_answer_ends(const TemplateSources& templates, const Tokenizer& tokenizer,
                                      const fs::path& adapter_folder) {
  if (templates.empty()) return {};
  ChatTemplate::Inputs inputs{.special_tokens = tokenizer.special_tokens()};
  const std::optional<TrainedRows> trained = TrainedRows::read(adapter_folder);
  if (trained) inputs.arguments = trained->template_args;
  const ChatTemplate chat(templates, inputs);
  chat.check_syntax();
  // A line break can be an added token, as in Gemma, and would end every answer at its first line.
  if (chat.turn_end().find_first_not_of(" \t\r\n") == std::string::npos) return {};
  return answer_tokens(chat, tokenizer).ends;
}

// transformers cannot build an embedding whose padding index lies beyond it.
std::optional<int32_t> find_pad_id(const Tokenizer& tokenizer, int64_t vocabulary) {
  const auto token = tokenizer.special_tokens().find("pad_token");
  if (token == tokenizer.special_tokens().end()) return std::nullopt;
  const std::vector<int32_t> ids = tokenizer.encode(token->second, /*add_special_tokens=*/false).ids;
  return ids.size() == 1 && ids.front() < vocabulary ? std::optional(ids.front()) : std::nullopt;
}

}  // namespace

MergedTokenizer MergedTokenizer::assemble(const fs::path& base_folder, const fs::path& adapter_folder,
                                          int64_t vocabulary) {
  StackedTokenizer stack = stack_tokenizers(std::array{base_folder, adapter_folder});
  const TemplateSources templates = choose_templates(std::nullopt, "", stack.template_folder, stack.files);
  MergedTokenizer merged;
  if (templates.contains("default")) merged.chat_template = templates.at("default").text;
  try {
    add_base_vocabulary_files(stack.files, base_folder, read_model_spec(base_folder).vocabulary);
  } catch (const InputError& error) {
    log::warn("the merged model lacks the base's tokenizer.model or vocab.json. {}", error.what());
  }
  try {
    make_tokenizer_files_agree(stack, base_folder);
    const Tokenizer tokenizer = Tokenizer::load(stack.folder, base_folder, stack.files);
    if (tokenizer.size() > vocabulary) {
      log::warn(
          "the tokenizer has {} tokens and the merged model {}: the adapter holds no embeddings for the "
          "others",
          tokenizer.size(), vocabulary);
    }
    merged.bos = tokenizer.bos_id();
    merged.eos = tokenizer.eos_id();
    merged.pad = find_pad_id(tokenizer, vocabulary);
    merged.answer_ends = find_answer_ends(templates, tokenizer, adapter_folder);
  } catch (const InputError& error) {
    log::warn(
        "the tokenizer or its template cannot be read, so check that eos_token_id in the merged model's "
        "generation_config.json has the token that ends an answer. {}",
        error.what());
  }
  merged.files = std::move(stack.files);
  return merged;
}

}  // namespace peftrun
