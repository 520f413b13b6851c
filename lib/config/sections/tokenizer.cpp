#include "config/sections/tokenizer.hpp"

#include "config/sections/sections.hpp"

namespace peftrun::config {

std::vector<Setting> tokenizer_settings() {
  using S = TokenizerConfig;
  const auto in = [](auto member, const auto& type) { return field(&Config::tokenizer, member, type); };
  return {
      {"tokenizer.path", "", in(&S::path, or_unset(path("a folder or a hub id"))),
       "Unset: the tokenizer of the adapter being built on, else the model's."},
      {"tokenizer.tekken", "false", in(&S::tekken, boolean()),
       "Takes the ids and the chat format from [Mistral's own file](chat.md#mistrals-tekkenjson) alone."},
      {"tokenizer.chat_template", "", in(&S::chat_template, or_unset(chat_template())),
       "Unset: the tokenizer's own. [Chat templates](chat.md) lists the names."},
      {"tokenizer.template_args", "{}", in(&S::template_args, template_arguments()),
       "Further variables for the template."},
      {"tokenizer.template_date", "", in(&S::template_date, or_unset(date())),
       "The day that the template takes for today. Unset: the day on which the run first started."},
      {"tokenizer.add_tokens", "[]", in(&S::add_tokens, list_of("a list of tokens", text("a token"))),
       "New tokens. Their embeddings start at the mean, and are trained."},
      {"tokenizer.bos_token", "", in(&S::bos_token, or_unset(text("a token"))),
       "Replaces the BOS token; one that is new is added."},
      {"tokenizer.eos_token", "", in(&S::eos_token, or_unset(text("a token"))),
       "Replaces the EOS token; one that is new is added."},
      {"tokenizer.pad_token", "", in(&S::pad_token, or_unset(text("a token"))),
       "Sets the pad token that the adapter and a merge are saved with; one that is new is added. Training "
       "never pads."},
  };
}

}  // namespace peftrun::config
