#include "export/prompts/pre_tokenizers.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace peftrun::gguf {
namespace {

// Stands for the regular expression that a ByteLevel step has built in.
constexpr const char* kByteLevelSplit = "ByteLevel";
constexpr const char* kEachDigit = R"(\p{N})";

struct KnownSplits {
  const char* pre;
  std::vector<std::string> expressions;  // As tokenizer.json spells them.
  // Whether a word that is a token needs no merges. Unset for vocabularies in which the merges reach every
  // token, so that files differ in this to no effect.
  std::optional<bool> ignores_merges = false;
};

std::vector<KnownSplits> known_splits() {
  const std::string endings = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto plain = [&](const std::string& digits) {
    return endings + "|" + lead + R"(\p{L}+|)" + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  const auto by_case = [&](const std::string& ending, const std::string& digits) {
    const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
    const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" + ending + "|" +
           digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  const std::string three_digits = R"(\p{N}{1,3})";
  return {
      {"gpt-2", {kByteLevelSplit}},
      {"smollm", {kEachDigit, kByteLevelSplit}},
      {"llama-bpe", {plain(three_digits)}, true},
      {"dbrx", {plain(three_digits)}},
      {"qwen2", {plain(kEachDigit)}},
      {"qwen35", {endings + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces}},
      {"tekken", {by_case("", kEachDigit)}, std::nullopt},
      {"gpt-4o", {by_case(endings + "?", three_digits)}, std::nullopt},
      {"seed-coder", {endings + "|" + lead + R"(\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces}},
  };
}

InputError no_equal(const JsonFields& step) {
  return InputError(
      "{}: llama.cpp has no tokenizer with this step, so it would read a text as other tokens, and the model "
      "cannot be exported to GGUF; serve the model from `peftrun merge` with another engine. It is {}",
      step.place(), step.json().dump());
}

// Some files have line breaks in place of their escapes.
std::string with_escaped_line_breaks(const std::string& expression) {
  std::string text;
  for (const char letter : expression)
    text += letter == '\r' ? R"(\r)" : letter == '\n' ? R"(\n)" : std::string{letter};
  return text;
}

std::vector<std::string> splits_of(const text::TokenizerFiles& files) {
  std::vector<std::string> expressions;
  bool has_spelled_bytes = false;
  for (const JsonFields& step : text::steps_of(files.component("pre_tokenizer"), "pretokenizers")) {
    if (has_spelled_bytes) throw no_equal(step);
    const std::string type = step["type"].as_text();
    // Keeping only the matches is the same, for an expression that matches all of a text.
    const bool isolates =
        step.text("behavior") == (step.flag("invert").value_or(false) ? "Removed" : "Isolated");
    if (type == "ByteLevel" &&
        !files.byte_level_prefix().value_or(step.flag("add_prefix_space").value_or(true))) {
      if (step.flag("use_regex").value_or(true)) expressions.emplace_back(kByteLevelSplit);
      has_spelled_bytes = true;
    } else if (type == "Digits" && step.flag("individual_digits").value_or(false)) {
      expressions.emplace_back(kEachDigit);
    } else if (type == "Split" && isolates && step["pattern"].has("Regex")) {
      expressions.push_back(with_escaped_line_breaks(step["pattern"]["Regex"].as_text()));
    } else {
      throw no_equal(step);
    }
  }
  return expressions;
}

Pipeline byte_level_pipeline(const text::TokenizerFiles& files) {
  // llama.cpp does not compose characters, but text that is typed is in NFC already.
  for (const JsonFields& step : text::steps_of(files.component("normalizer"), "normalizers")) {
    if (step["type"].as_text() != "NFC") throw no_equal(step);
  }
  const std::vector<std::string> expressions = splits_of(files);
  const bool ignores_merges = files.component("model").flag("ignore_merges").value_or(false);
  for (const KnownSplits& known : known_splits()) {
    if (known.expressions == expressions && known.ignores_merges.value_or(ignores_merges) == ignores_merges)
      return {.pre = known.pre};
  }
  throw no_equal(files.component("pre_tokenizer"));
}

Pipeline sentencepiece_pipeline(const text::TokenizerFiles& files) {
  constexpr const char* kMarker = "▁";
  Pipeline pipeline{.is_sentencepiece = true};
  bool marks_spaces = false;
  const auto is_about_spaces = [](const JsonFields& step) { return step["pattern"].text("String") == " "; };
  for (const JsonFields& step : text::steps_of(files.component("normalizer"), "normalizers")) {
    const std::string type = step["type"].as_text();
    if (type == "Prepend" && step.text("prepend") == kMarker) {
      pipeline.space_prefix = text::Metaspace::Prepend::kAlways;
    } else if (type == "Replace" && is_about_spaces(step) && step.text("content") == kMarker) {
      marks_spaces = true;
    } else {
      throw no_equal(step);
    }
  }
  for (const JsonFields& step : text::steps_of(files.component("pre_tokenizer"), "pretokenizers")) {
    const std::string type = step["type"].as_text();
    if (type == "Split" && marks_spaces && is_about_spaces(step)) continue;  // None is left to split at.
    if (type != "Metaspace" || marks_spaces) throw no_equal(step);
    const text::Metaspace options = text::Metaspace::read(step);
    if (options.split || options.marker != kMarker) throw no_equal(step);
    pipeline.space_prefix = options.prepend;
    marks_spaces = true;
  }
  if (!marks_spaces) throw no_equal(files.component("pre_tokenizer"));
  return pipeline;
}

}  // namespace

Pipeline Pipeline::of(const text::TokenizerFiles& files) {
  const bool has_byte_tokens = files.component("model").flag("byte_fallback").value_or(false);
  const bool is_byte_level =
      std::ranges::any_of(text::steps_of(files.component("pre_tokenizer"), "pretokenizers"),
                          [](const JsonFields& step) { return step["type"].as_text() == "ByteLevel"; });
  return has_byte_tokens && !is_byte_level ? sentencepiece_pipeline(files) : byte_level_pipeline(files);
}

}  // namespace peftrun::gguf
