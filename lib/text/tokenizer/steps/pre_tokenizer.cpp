#include "text/tokenizer/steps/pre_tokenizer.hpp"

#include <utility>

#include "text/tokenizer/steps/byte_alphabet.hpp"
#include "text/tokenizer/steps/growth.hpp"
#include "text/tokenizer/steps/metaspace.hpp"
#include "text/tokenizer/steps/pattern.hpp"

namespace peftrun::text {
namespace {

using Step = PreTokenizer::Step;

// GPT-2's words: contractions, then runs of letters, of digits or of other marks, each with a space before
// it.
constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The Whitespace step is not run by Oniguruma, and its \w takes the two joiners.
constexpr std::string_view kWordsAndMarks = R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)";

// What becomes of a delimiter.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(const JsonFields& step) {
  const std::string name = step.text("behavior").value_or("Isolated");
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  throw unsupported(step["behavior"], fmt::format("the behavior '{}'", name),
                    "Removed, Isolated, MergedWithPrevious, MergedWithNext or Contiguous");
}

bool joins(Behavior behavior, bool previous_is_delimiter, bool is_delimiter) {
  if (behavior == Behavior::kMergedWithPrevious) return is_delimiter && !previous_is_delimiter;
  if (behavior == Behavior::kMergedWithNext) return previous_is_delimiter && !is_delimiter;
  return behavior == Behavior::kContiguous && previous_is_delimiter == is_delimiter;
}

// The delimiters are the matches, or under `invert` what lies between them.
Step split(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Words& words) {
    std::vector<Span> spans;
    for (const Span word : words.spans) {
      std::optional<bool> previous_is_delimiter;
      size_t position = word.begin;
      const auto advance_to = [&](size_t end, bool is_delimiter) {
        if (previous_is_delimiter && joins(behavior, *previous_is_delimiter, is_delimiter)) {
          spans.back().end = end;
        } else if (!is_delimiter || behavior != Behavior::kRemoved) {
          spans.push_back({position, end});
        }
        previous_is_delimiter = is_delimiter;
        position = end;
      };
      for (const Span match : pattern(slice(words.text.view(), word))) {
        if (position < word.begin + match.begin) advance_to(word.begin + match.begin, invert);
        advance_to(word.begin + match.end, !invert);
      }
      if (position < word.end) advance_to(word.end, invert);
    }
    std::erase_if(spans, [](Span span) { return span.begin == span.end; });
    words.spans = std::move(spans);
  };
}

// `spell(text, word, result)` appends a word's new spelling to the result.
template <typename Spell>
Step respell(Spell spell) {
  return [spell = std::move(spell)](Words& words) {
    AlignedText result;
    result.reserve(2 * words.text.size());
    for (Span& word : words.spans) {
      const size_t begin = result.size();
      spell(words.text, word, result);
      word = {begin, result.size()};
    }
    words.text = std::move(result);
  };
}

void spell_with_space(const AlignedText& text, Span word, AlignedText& result) {
  if (text.view()[word.begin] != ' ') result.append_prefix(" ", text, word.begin);
  result.append(text, word);
}

Step spell_bytes() {
  std::vector<std::string> spellings;
  spellings.reserve(kCharacterOfByte.size());
  for (const char32_t code : kCharacterOfByte) spellings.push_back(to_utf8(code));
  return respell([spellings = std::move(spellings)](const AlignedText& text, Span word, AlignedText& result) {
    for (size_t i = word.begin; i < word.end; ++i) {
      result.append(spellings[static_cast<unsigned char>(text.view()[i])], text.origin({i, i + 1}));
    }
  });
}

Step mark_spaces(Metaspace options) {
  return respell([options = std::move(options)](const AlignedText& text, Span word, AlignedText& result) {
    const std::string_view letters = slice(text.view(), word);
    const bool wants_marker = options.prepend == Metaspace::Prepend::kAlways ||
                              (options.prepend == Metaspace::Prepend::kFirst && text.origin(word).begin == 0);
    if (wants_marker && !letters.starts_with(' ') && !letters.starts_with(options.marker)) {
      result.append_prefix(options.marker, text, word.begin);
    }
    for (size_t i = word.begin; i < word.end; ++i) {
      const std::string_view byte = text.view().substr(i, 1);
      result.append(byte == " " ? options.marker : byte, text.origin({i, i + 1}));
    }
  });
}

std::vector<Step> read_steps(const JsonFields& step, std::optional<bool> byte_level_prefix) {
  const std::string type = step["type"].as_text();
  if (type == "ByteLevel") {
    std::vector<Step> steps;
    if (byte_level_prefix.value_or(step.flag("add_prefix_space").value_or(true))) {
      steps.push_back(respell(spell_with_space));
    }
    if (step.flag("use_regex").value_or(true)) {
      steps.push_back(split(regex_pattern(kByteLevelWords, step), Behavior::kIsolated));
    }
    steps.push_back(spell_bytes());
    return steps;
  }
  if (type == "Metaspace") {
    const Metaspace options = Metaspace::read(step);
    if (!options.split) return {mark_spaces(options)};
    return {mark_spaces(options), split(literal_pattern(options.marker), Behavior::kMergedWithNext)};
  }
  if (type == "Split") {
    return {split(read_pattern(step["pattern"]), read_behavior(step), step.flag("invert").value_or(false))};
  }
  if (type == "Digits") {
    const bool individual = step.flag("individual_digits").value_or(false);
    return {split(character_pattern(is_numeric), individual ? Behavior::kIsolated : Behavior::kContiguous)};
  }
  if (type == "Punctuation") return {split(character_pattern(is_punctuation), read_behavior(step))};
  if (type == "Whitespace") return {split(regex_pattern(kWordsAndMarks, step), Behavior::kRemoved, true)};
  if (type == "WhitespaceSplit") return {split(character_pattern(is_white_space), Behavior::kRemoved)};
  throw unsupported(step, fmt::format("the pre-tokenizer '{}'", type),
                    "ByteLevel, Metaspace, Split, Digits, Punctuation, Whitespace or WhitespaceSplit");
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonFields& definition, std::optional<bool> byte_level_prefix) {
  for (const JsonFields& field : steps_of(definition, "pretokenizers")) {
    for (Step& step : read_steps(field, byte_level_prefix)) steps_.push_back(std::move(step));
  }
}

Words PreTokenizer::apply(const AlignedText& text, Span part) const {
  Words words;
  words.text.append(text, part);
  words.spans.push_back({0, words.text.size()});
  for (const Step& step : steps_) {
    step(words);
    check_growth(part.end - part.begin, words.text.size());
  }
  return words;
}

}  // namespace peftrun::text
