#include "export/prompts/exported_tokenizer.hpp"

#include <algorithm>
#include <array>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "data/chat_setup.hpp"
#include "export/prompts/pre_tokenizers.hpp"
#include "export/prompts/token_list.hpp"
#include "generate/generation_config.hpp"
#include "text/tokenizer/steps/post_processor.hpp"
#include "text/tokenizer/tokenizer_edits.hpp"

namespace peftrun::gguf {
namespace {

struct TokenizerSource {
  StackedTokenizer stack;
  TemplateSources templates;

  explicit TokenizerSource(const std::vector<fs::path>& folders)
      : stack(stack_tokenizers(folders)),
        templates(choose_templates(std::nullopt, "", stack.template_folder, stack.files)) {
    make_tokenizer_files_agree(stack, folders.front());
  }
};

void set_token(Metadata& metadata, std::string_view role, int32_t id) {
  metadata[fmt::format("tokenizer.ggml.{}_token_id", role)] = static_cast<uint32_t>(id);
}

// `stops` starts with the EOS. GGUF has three places for them; Ollama also reads a list.
void describe_stops(ExportedTokenizer& exported, const std::vector<int32_t>& stops, const TokenList& tokens) {
  constexpr std::array kRoles{"eos", "eot", "eom"};
  for (size_t i = 0; i < stops.size(); ++i) {
    exported.stop_texts.push_back(tokens.texts[stops[i]]);
    if (i < kRoles.size()) set_token(exported.metadata, kRoles.at(i), stops[i]);
  }
  exported.metadata["tokenizer.ggml.eos_token_ids"] = stops;
  if (stops.size() <= kRoles.size()) return;
  log::warn("GGUF holds three stop tokens, so give llama.cpp the others as stop strings: {}",
            join(std::span(exported.stop_texts).subspan(kRoles.size())));
}

// llama.cpp adds its BOS to a chat too, in place of the template's, where `generate` adds nothing.
void describe_start(ExportedTokenizer& exported, const std::vector<int32_t>& leading, int32_t bos,
                    const TokenList& tokens) {
  const bool adds_bos = leading == std::vector{bos} &&
                        (!exported.format.chat || exported.format.before.starts_with(tokens.texts[bos]));
  set_token(exported.metadata, "bos", bos);
  exported.metadata["tokenizer.ggml.add_bos_token"] = adds_bos;
  exported.metadata["tokenizer.ggml.add_eos_token"] = false;
  if (adds_bos) exported.added_bos = tokens.texts[bos];
  if (adds_bos || leading.empty()) return;
  std::string start;
  for (const int32_t id : leading) start += id < std::ssize(tokens.texts) ? tokens.texts[id] : "";
  log::warn("llama.cpp will not put {} before a prompt; write it yourself before one that is not a chat",
            start);
}

// llama.cpp marks a space at a text's start and after each added token, or nowhere. A tokenizer that does so
// only at the start does it nowhere in a chat that opens with an added token.
bool adds_space_prefix(const Pipeline& pipeline, const PromptFormat& format, const TokenList& tokens) {
  using Prepend = text::Metaspace::Prepend;
  if (pipeline.space_prefix != Prepend::kFirst) return pipeline.space_prefix == Prepend::kAlways;
  return !format.chat || std::ranges::none_of(tokens.added, [&](const text::AddedToken& token) {
    return format.before.starts_with(token.content);
  });
}

// GGUF cannot say that a token takes the spaces beside it. llama.cpp has added tokens take those on their
// right if the model's name has "phi3" or "phi-3", and then fails without four of Phi-3's tokens.
std::string name_for_llama_cpp(std::string name, const TokenList& tokens) {
  const auto is_token = [&](const char* text) { return std::ranges::count(tokens.texts, text) > 0; };
  const bool is_like_phi3 =
      std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>"}, is_token) &&
      std::ranges::any_of(tokens.added, &text::AddedToken::rstrip);
  const auto odd = std::ranges::find_if(tokens.added, [&](const text::AddedToken& token) {
    return token.lstrip || token.single_word || (token.rstrip && !is_like_phi3);
  });
  if (odd != tokens.added.end()) {
    log::warn(
        "GGUF cannot hold lstrip, rstrip or single_word of added tokens such as {}, so llama.cpp reads "
        "the spaces and letters beside them otherwise",
        odd->content);
  }
  if (is_like_phi3) return name + " (phi3)";
  for (const std::string_view trigger : {"phi3", "phi-3"}) {
    for (size_t at = 0; (at = lower_case(name).find(trigger)) != std::string::npos;)
      name.replace(at + 3, trigger.size() - 3, " 3");
  }
  return name;
}

void describe_templates(Metadata& metadata, const TemplateSources& templates) {
  std::vector<std::string> others;
  for (const auto& [name, source] : templates) {
    metadata[name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name] = source.text;
    if (name != "default") others.push_back(name);
  }
  if (!others.empty()) metadata["tokenizer.chat_templates"] = others;
}

}  // namespace

ExportedTokenizer ExportedTokenizer::read(const std::vector<fs::path>& folders, int64_t rows,
                                          const std::string& name) {
  const TokenizerSource source(folders);
  const Tokenizer tokenizer = Tokenizer::load(source.stack.folder, folders.front(), source.stack.files);
  const text::TokenizerFiles files(source.stack.folder, folders.front(), source.stack.files);
  const Pipeline pipeline = Pipeline::of(files);
  const GenerationConfig generation = GenerationConfig::read(folders.front(), {});
  ExportedTokenizer exported{
      .format = PromptFormat::of(source.templates, TrainedRows::read(folders.back()).value_or(TrainedRows()),
                                 tokenizer),
      .repetition_penalty = generation.sampling.repetition_penalty};
  const AnswerTokens answers =
      exported.format.chat ? answer_tokens(*exported.format.chat, tokenizer) : AnswerTokens();
  if (tokenizer.size() > rows)
    log::warn("the tokenizer has {} tokens and the model {}; the others are left out", tokenizer.size(),
              rows);
  TokenList tokens = TokenList::of(files, pipeline.is_sentencepiece, rows, answers.inner);

  std::vector<int32_t> stops;
  const auto add_stop = [&](int32_t id) {
    if (id >= 0 && id < rows && std::ranges::count(stops, id) == 0) stops.push_back(id);
  };
  add_stop(tokenizer.eos_id().value_or(-1));
  std::ranges::for_each(answers.ends, add_stop);
  std::ranges::for_each(generation.stop_tokens, add_stop);
  if (stops.empty()) {
    throw InputError(
        "{}: the model has no EOS token, which llama.cpp needs; set eos_token in tokenizer_config.json",
        source.stack.folder.string());
  }

  Metadata& metadata = exported.metadata = std::move(tokens.metadata);
  metadata["general.name"] = name_for_llama_cpp(name, tokens);
  metadata["tokenizer.ggml.model"] = std::string(pipeline.is_sentencepiece ? "llama" : "gpt2");
  metadata["tokenizer.ggml.pre"] = pipeline.pre;
  metadata["tokenizer.ggml.add_space_prefix"] = adds_space_prefix(pipeline, exported.format, tokens);
  for (const auto& [role, key] : {std::pair("unknown", "unk_token"), std::pair("padding", "pad_token")}) {
    if (!tokenizer.special_tokens().contains(key)) continue;
    const auto found = std::ranges::find(tokens.texts, tokenizer.special_tokens().at(key));
    if (found != tokens.texts.end())
      set_token(metadata, role, static_cast<int32_t>(found - tokens.texts.begin()));
  }
  describe_stops(exported, stops, tokens);
  // Without a BOS of its own, llama.cpp would take token 11 for one.
  const int32_t bos = tokenizer.bos_id().value_or(stops.front());
  describe_start(exported,
                 text::PostProcessor::read(files.component("post_processor"), tokenizer.size()).before,
                 bos < rows ? bos : stops.front(), tokens);
  describe_templates(metadata, exported.format.templates);
  return exported;
}

TokenizerChanges TokenizerChanges::between(const fs::path& base_folder, const ExportedTokenizer& adapted,
                                           int64_t rows) {
  const TokenizerSource base({base_folder});
  if (!base.stack.files.contains("tokenizer.json")) return {};
  const text::TokenizerFiles files(base.stack.folder, base_folder, base.stack.files);
  const auto default_text = [](const TemplateSources& templates) {
    return templates.contains("default") ? templates.at("default").text : "";
  };
  return {.has_other_tokens = Value(TokenList::of(files, /*is_sentencepiece=*/false, rows, {}).texts) !=
                              adapted.metadata.at("tokenizer.ggml.tokens"),
          .has_other_template = default_text(base.templates) != default_text(adapted.format.templates)};
}

}  // namespace peftrun::gguf
