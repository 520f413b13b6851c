#pragma once

#include <optional>
#include <string>

#include "adapter/peft/trained_rows.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace peftrun::gguf {

// How `generate` puts a prompt to the model, which an engine must repeat.
struct PromptFormat {
  // Jinja, with what training gave them beside the messages. Where it used no template, one that does as it
  // did.
  TemplateSources templates;
  std::optional<ChatTemplate> chat;  // Unset if a prompt is plain text.
  // What stands around a lone prompt.
  std::string before;
  std::string after;

  // Throws InputError for a template that cannot render a user's message.
  static PromptFormat of(TemplateSources sources, const TrainedRows& rows, const Tokenizer& tokenizer);

  // The texts around and between the contents of messages in these roles, up to the answer's start. Nothing
  // if the template refuses them, or does not print each in turn.
  std::optional<std::vector<std::string>> frames(const std::vector<std::string>& roles) const;
};

}  // namespace peftrun::gguf
