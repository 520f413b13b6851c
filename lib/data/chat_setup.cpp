#include "data/chat_setup.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "config/sections/tokenizer.hpp"
#include "core/console/log.hpp"
#include "core/json.hpp"

namespace peftrun {
namespace {

struct AddedTokensOf {
  std::set<int32_t> inner;
  std::optional<int32_t> last;  // If the text ends in one.

  AddedTokensOf(std::string_view text, const Tokenizer& tokenizer) {
    for (const int32_t id : tokenizer.encode(text, /*add_special_tokens=*/false).ids) {
      if (last) inner.insert(*last);
      last = tokenizer.is_added(id) ? std::optional(id) : std::nullopt;
    }
  }
};

// A model's own template fits its tokenizer; one that the user chose may not.
void warn_of_misfit(const std::string& setting, const ChatTemplate& chat, const Tokenizer& tokenizer) {
  const std::string end = chat.turn_end();
  if (!end.starts_with('<') || !end.ends_with('>')) return;
  if (const std::optional<int32_t> token = turn_end_token(chat, tokenizer); !token) {
    log::warn(
        "{}: it ends an answer with {}, which is not one token here, so generation cannot stop at it; set "
        "tokenizer.eos_token to it",
        setting, end);
  } else if (token != tokenizer.eos_id()) {
    log::warn(
        "{}: it ends an answer with {}, which is not the EOS token, so generation may not stop at it; set "
        "tokenizer.eos_token to it",
        setting, end);
  }
}

}  // namespace

std::optional<ChatTemplate> load_chat_template(const TokenizerConfig& settings, const Origins& origins,
                                               const Tokenizer& tokenizer, const fs::path& folder,
                                               const std::string& today, TokenizerFileSet& files) {
  const std::string setting = describe_key(origins, "tokenizer.chat_template");
  const TemplateSources sources = choose_templates(settings.chat_template, setting, folder, files);
  std::optional<ChatTemplate> chat;
  if (!sources.empty()) {
    chat.emplace(sources, ChatTemplate::Inputs{tokenizer.special_tokens(), settings.template_args,
                                               settings.template_date.value_or(today)});
  }
  if (chat && settings.chat_template) {
    chat->check_syntax();
    warn_of_misfit(setting, *chat, tokenizer);
  }
  const Json arguments = Json::parse(settings.template_args);
  for (const auto& [name, value] : arguments.items()) {
    if (chat && chat->mentions(name)) continue;
    log::warn("{}: '{}' has no effect, since {}", describe_key(origins, "tokenizer.template_args"), name,
              chat ? "the chat template does not read it" : "there is no chat template");
  }
  return chat;
}

std::optional<int32_t> turn_end_token(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  const std::optional<int32_t> end = AddedTokensOf(chat.turn_end(), tokenizer).last;
  // gpt-oss closes an earlier answer with the token that also closes its reasoning.
  const AddedTokensOf answer(chat.sample_answers().last, tokenizer);
  return end && answer.last && answer.inner.contains(*end) ? answer.last : end;
}

AnswerTokens answer_tokens(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  const SampleAnswers samples = chat.sample_answers();
  const AddedTokensOf answer(samples.last, tokenizer);
  const AddedTokensOf calls(samples.calls, tokenizer);
  AnswerTokens tokens{.inner = answer.inner};
  tokens.inner.insert(calls.inner.begin(), calls.inner.end());
  if (const std::optional<int32_t> end = turn_end_token(chat, tokenizer)) {
    tokens.ends.push_back(*end);
    tokens.inner.erase(*end);
  }
  for (const std::optional<int32_t> end : {answer.last, calls.last}) {
    if (end && !tokens.inner.contains(*end) && std::ranges::count(tokens.ends, *end) == 0)
      tokens.ends.push_back(*end);
  }
  return tokens;
}

// ChatML prints any role, so it need not name this one.
bool has_system_turn(const ChatTemplate* chat) {
  return chat != nullptr && (chat->mentions("system") || chat->mentions("<|im_start|>"));
}

}  // namespace peftrun
