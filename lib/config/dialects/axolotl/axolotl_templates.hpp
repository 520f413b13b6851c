#pragma once

#include "config/dialects/translation.hpp"

namespace peftrun::config {

// Settles tokenizer.chat_template from `chat_template` and `chat_template_jinja`, at the top of the file and
// in the entries of `datasets`. An entry's own wins over the file's.
class AxolotlTemplates {
 public:
  // `keys` are the file's. With `is_tekken`, no template is used. `out` must outlive this.
  AxolotlTemplates(Keys& keys, bool is_tekken, Translation& out);

  // A run has one template, so it is an error for two entries of conversations to ask for different ones.
  void read_entry(Keys& entry);

 private:
  struct Choice {
    std::string setting;  // Empty for the tokenizer's own.
    Value cause;
  };

  std::optional<Choice> read(Keys& keys);

  Translation& out_;
  bool is_tekken_;
  std::optional<Choice> files_;
  std::optional<Choice> entries_;
};

}  // namespace peftrun::config
