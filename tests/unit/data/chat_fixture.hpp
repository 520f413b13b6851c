#pragma once

#include "character_fixture.hpp"

namespace peftrun {

constexpr const char* kShort =
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}{{ 'a:' if "
    "add_generation_prompt }}";

inline std::string turns(const Strings& contents) {
  Json list = Json::array();
  for (const std::string& content : contents)
    list.push_back({{"role", list.size() % 2 == 0 ? "user" : "assistant"}, {"content", content}});
  return list.dump();
}

inline std::string chat(const Strings& contents) { return "{'messages': " + turns(contents) + "}"; }

inline std::string with_template(const std::string& text) {
  return "tokenizer.chat_template=" + Json(text).dump();
}

struct Chat : CharacterJob {
  Chat() : CharacterJob({"<|im_end|>", "<|assistant|>"}) { set_template(kShort); }

  void set_template(const Json& value) {
    tokenizer_config = Json{{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"chat_template", value}}.dump();
  }

  std::string shown(const std::string& row, const Strings& overrides = {}) const {
    return marked(load(json(row), overrides).train, 0);
  }
};

}  // namespace peftrun
