#include "export/prompts/modelfile.hpp"

#include <algorithm>

#include "core/console/log.hpp"
#include "core/error.hpp"

// Ollama runs Go's templates, not Jinja. So the chat template is rendered on sample conversations, and what
// it puts between the messages becomes a Go template.
namespace peftrun::gguf {
namespace {

// Text that Go's template prints as it is. Whatever it or the Modelfile might misread goes in a Go string.
std::string go_text(std::string_view text) {
  const auto is_plain = [](char letter) {
    return letter == '\n' || (letter >= ' ' && letter <= '~' && letter != '"' && letter != '{');
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string escaped;
  for (const char letter : text) {
    const bool stays = is_plain(letter) && letter != '\n' && letter != '\\';
    escaped += stays ? std::string{letter} : fmt::format("\\x{:02x}", static_cast<unsigned char>(letter));
  }
  return "{{ \"" + escaped + "\" }}";
}

// Ollama adds the BOS itself.
std::string go_opening(std::string_view text, const ExportedTokenizer& tokenizer) {
  return go_text(text.substr(text.starts_with(tokenizer.added_bos) ? tokenizer.added_bos.size() : 0));
}

std::string go_template(const ExportedTokenizer& tokenizer) {
  using Texts = std::vector<std::string>;
  const PromptFormat& format = tokenizer.format;
  const std::string lone = go_opening(format.before, tokenizer);
  const std::optional<Texts> turns =
      format.chat ? format.frames({"user", "assistant", "user"}) : std::nullopt;
  if (!turns) {
    if (format.chat)
      log::warn("the chat template prints no second turn, so the Modelfile's is for single prompts");
    return lone + "{{ .Prompt }}" + go_text(format.after);
  }
  const std::string& to_answer = (*turns)[1];
  const std::string& to_question = (*turns)[2];
  // Where the template has no place for a system message, it opens the first of the user's.
  const std::optional<Texts> with_system = format.frames({"system", "user"});
  const Texts system = with_system.value_or(Texts{format.before, "\n\n"});

  Texts roles{"user", "assistant", "user", "assistant", "user"};
  Texts expected{format.before, to_answer, to_question, to_answer, to_question, format.after};
  bool is_exact = format.frames(roles) == expected;
  if (with_system) {
    roles.insert(roles.begin(), "system");
    expected.front() = system[1];
    expected.insert(expected.begin(), system[0]);
    is_exact = is_exact && format.frames(roles) == expected;
  }
  if (!is_exact) {
    log::warn(
        "the chat template frames a turn by its place in the conversation, so the Modelfile's template is "
        "exact only for the first answer; llama.cpp uses the template itself");
  }
  return "{{ if .System }}" + go_opening(system[0], tokenizer) + "{{ .System }}" + go_text(system[1]) +
         "{{ else }}" + lone + "{{ end }}" +
         "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}" +
         R"({{ if eq .Role "user" }}{{ .Content }}{{ if $last }})" + go_text(format.after) + "{{ else }}" +
         go_text(to_answer) +
         R"({{ end }}{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }})" +
         go_text(to_question) + "{{ end }}{{ end }}{{ end }}";
}

}  // namespace

bool can_be_quoted(std::string_view text) {
  return std::ranges::none_of(
      text, [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == 0x7F; });
}

std::string modelfile_text(const std::string& model_file, const std::optional<std::string>& adapter_file,
                           const ExportedTokenizer& tokenizer) {
  std::string text = fmt::format("FROM \"./{}\"\n", model_file);
  if (adapter_file) text += fmt::format("ADAPTER \"./{}\"\n", *adapter_file);
  text += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", go_template(tokenizer));
  for (const std::string& stop : tokenizer.stop_texts) {
    // Any other still stops by its id in the GGUF file.
    if (can_be_quoted(stop)) text += fmt::format("PARAMETER stop \"{}\"\n", stop);
  }
  return text + fmt::format(
                    "# As `peftrun generate` decodes. To sample, raise the temperature.\n"
                    "PARAMETER temperature 0\nPARAMETER repeat_penalty {:g}\n",
                    tokenizer.repetition_penalty);
}

}  // namespace peftrun::gguf
