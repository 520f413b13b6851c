#pragma once

#include <optional>
#include <string>
#include <vector>

namespace peftrun {

struct TokenizerConfig {
  std::optional<std::string> path;
  bool tekken = false;
  std::optional<std::string> chat_template;
  std::string template_args;  // A JSON object.
  std::optional<std::string> template_date;
  std::vector<std::string> add_tokens;
  std::optional<std::string> bos_token;
  std::optional<std::string> eos_token;
  std::optional<std::string> pad_token;
};

}  // namespace peftrun
