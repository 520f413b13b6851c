#include "data/formats/field_kinds.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/field_names.hpp"
#include "data/readers/python_literal.hpp"

namespace peftrun {
namespace {

// A name's last word says what the field is: `prompt_id` is an id, and `source_text` a text.
constexpr std::string_view kMetadataNouns =
    "id uuid uid guid idx index hash sha hexsha checksum digest url uri link href permalink domain host "
    "site website dataset subset split partition shard crawl snapshot filename filepath path dir repo "
    "repository name title author username annotator labeler rater reviewer creator owner contributor "
    "publisher license licence copyright date time timestamp datetime year month day created updated "
    "modified added published at by version revision branch language lang locale country region category "
    "categories subcategory subcategories type kind genre topic subtopic theme tag keyword level "
    "difficulty quality grade complexity rating score rank status model generator provider ext extension "
    "encoding meta metadata stat statistics signal attribute provenance flag group cluster batch fold "
    "stage subreddit platform channel moderation doi isbn pmid qid docid number no seed tier priority "
    "variant project pipeline run experiment organization team chapter journal venue publication";
// These may hold a label, or a sentence that is part of the example.
constexpr std::string_view kLabelNouns =
    "source src origin corpus collection set dump config file label class task skill ability abilities "
    "intent field area discipline audience sentiment method strategy style format mode info annotation "
    "subject teacher engine commit feedback vote verdict";
constexpr std::string_view kMetadataPrefixes = "meta metadata is has num date id index warc unnamed";
// Whole names, in their loose form. OpenAI's rows keep the request's options beside the messages.
constexpr std::string_view kMetadataNames =
    "key finishreason stopreason languagescript extrainfo attentionmask functioncall toolchoice "
    "paralleltoolcalls langcode languagecode countrycode isocode";

// Even a number under these is part of the example.
constexpr std::string_view kContentNouns =
    "answer solution target output result response completion prompt question input context text system "
    "choice option mask span";
constexpr std::string_view kAnswerNouns = "answer solution target output response completion";
constexpr std::string_view kReasoningWords =
    "reasoning thinking think thought thoughts cot rationale scratchpad";

constexpr std::string_view kMediaWords =
    "image img picture photo screenshot pixel audio waveform video jpg jpeg png webp wav mp flac";
constexpr std::string_view kMediaExtensions = "jpg jpeg png webp gif bmp wav mp3 flac ogg mp4 webm avi mov";
constexpr std::string_view kMediaPlaces = "url uri link path file filename name";

// Whole names. False, 0 or -1 under the first kind marks a bad answer, as does true under the second. The
// third are often scales, on which a number marks nothing.
constexpr std::string_view kApprovals =
    "label labels ktotag ktolabel desirable isdesirable good isgood correct iscorrect accepted isaccepted "
    "approved preferred ispreferred ischosen thumbsup liked passed resolved solved issafe reward train "
    "trainable loss";
constexpr std::string_view kObjections =
    "undesirable isundesirable bad isbad isrejected isnegative incorrect isincorrect thumbsdown";
constexpr std::string_view kJudgements =
    "rating score feedback vote verdict quality correctness preference status";
constexpr std::string_view kBadWords =
    "false no bad negative rejected reject undesirable incorrect wrong fail failed thumbsdown down dislike";
constexpr std::string_view kWeights = "weight sampleweight exampleweight rowweight lossweight";

// What a tokenizer returns beside the ids, and what says where a tokenized row's loss starts.
constexpr std::string_view kTokenizerOutputs =
    "tokentypeids specialtokensmask offsetmapping wordids length overflowtosamplemapping";
constexpr std::string_view kPromptLengths = "promptlen promptlength sourcelen answerstartidx";

bool is_letter(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte & 0x80) != 0;
}

// "avatarUrl_2" has "avatar" and "url". There is at least one, which may be empty.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  for (size_t begin = 0, end = 0; begin < name.size(); begin = std::max(end, begin + 1)) {
    const auto starts_word = [&](size_t at) {
      return at > begin && name[at] >= 'A' && name[at] <= 'Z' && name[at - 1] >= 'a' && name[at - 1] <= 'z';
    };
    for (end = begin; end < name.size() && is_letter(name[end]) && !starts_word(end);) ++end;
    if (end > begin) words.push_back(loose_name(name.substr(begin, end - begin)));
  }
  if (words.empty()) words.emplace_back();
  return words;
}

bool is_noun_of(std::string_view nouns, std::string_view word) {
  return is_word_of(nouns, word) ||
         (word.ends_with('s') && is_word_of(nouns, word.substr(0, word.size() - 1)));
}

// Empty for anything but a short text.
std::string word_in(const Json& value) {
  constexpr size_t kLongest = 32;
  if (!value.is_string() || value.get_ref<const std::string&>().size() > kLongest) return "";
  return loose_name(value.get_ref<const std::string&>());
}

// A table holds its numbers and booleans as text.
std::optional<double> number_in(const Json& value) {
  if (value.is_number()) return value.get<double>();
  const std::string word = value.is_boolean() ? value.dump() : word_in(value);
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  if (word.empty()) return std::nullopt;
  const auto& text = value.get_ref<const std::string&>();
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

template <typename Predicate>
bool all_leaves(const Json& value, const Predicate& holds) {
  if (value.is_primitive()) return holds(value);
  return std::ranges::all_of(value, [&](const Json& item) { return all_leaves(item, holds); });
}

bool is_blank_leaf(const Json& leaf) {
  if (!leaf.is_string()) return leaf.is_null();
  return leaf.get_ref<const std::string&>().find_first_not_of(" \t\r\n") == std::string::npos ||
         is_word_of("[] {} nan null none n/a", word_in(leaf));
}

// A number, a flag, a date, a hash or a URL.
bool is_wordless(const Json& leaf) {
  if (!leaf.is_string() || is_blank_leaf(leaf) || number_in(leaf)) return true;
  const auto& text = leaf.get_ref<const std::string&>();
  if (text.starts_with("http://") || text.starts_with("https://")) return text.find(' ') == std::string::npos;
  return text.size() >= 8 && text.find_first_of("0123456789") != std::string::npos &&
         text.find_first_not_of("0123456789abcdef-:./+TZ ") == std::string::npos &&
         std::ranges::count(text, ' ') < 2;
}

// It ends as one, or has more words in lower case than a name would.
bool is_sentence(std::string_view text, int64_t spaces) {
  if (text.ends_with("。") || text.ends_with("？") || text.ends_with("！")) return true;
  int plain_words = 0;
  for (size_t i = 1; i < text.size(); ++i) {
    const bool is_capital = text[i] >= 'A' && text[i] <= 'Z';
    if (text[i - 1] == ' ' && is_letter(text[i]) && !is_capital) ++plain_words;
  }
  return plain_words >= 4 ||
         (spaces >= 3 && std::string_view(".?!").find(text.back()) != std::string_view::npos);
}

bool is_label(const Json& leaf) {
  if (!leaf.is_string()) return true;
  const auto& text = leaf.get_ref<const std::string&>();
  const int64_t spaces = std::ranges::count(text, ' ');
  if (text.size() > 200 || spaces >= 12) return is_wordless(leaf);
  return !is_sentence(text, spaces);
}

bool is_media(const std::vector<std::string>& words, const Json& value) {
  if (value.is_object() && value.contains("bytes") && value.contains("path"))
    return true;  // As `datasets` keeps them.
  const std::string& noun = words.back();
  const bool is_place = is_noun_of(kMediaPlaces, noun);
  if (std::ranges::any_of(words, [](const std::string& word) { return is_noun_of(kMediaWords, word); })) {
    // An empty object counts: it is what the Parquet reader gives for bytes.
    const bool has_object =
        value.is_object() || (value.is_array() && std::ranges::any_of(value, &Json::is_object));
    if (!has_object && (number_in(value) || all_leaves(value, is_blank_leaf))) return false;
    return is_place || is_noun_of(kMediaWords, noun) ||
           is_noun_of("value feature byte data base array", noun);
  }
  if (!value.is_string() || !is_word_of("file filename path", words.front())) return false;
  const auto& path = value.get_ref<const std::string&>();
  const size_t dot = path.rfind('.');
  return dot != std::string::npos && is_word_of(kMediaExtensions, loose_name(path.substr(dot + 1)));
}

bool marks_bad_answer(std::string_view name, const Json& value, RowFormat format) {
  if (format == RowFormat::kPreference) return false;
  const bool is_approval = is_word_of(kApprovals, name);
  if (is_approval && value.is_array())
    return std::ranges::any_of(value, [](const Json& item) { return item.is_boolean() && item == false; });
  const bool is_false = value == false || word_in(value) == "false";
  // Without an answer, a label other than false is the text's class.
  if (format == RowFormat::kText || format == RowFormat::kTokens) return is_approval && is_false;
  if (name == "rejected") return value == true;
  if (is_word_of(kObjections, name)) return number_in(value) == 1 || word_in(value) == "yes";
  if (is_approval && (number_in(value) == 0 || number_in(value) == -1)) return true;
  return (is_approval || is_word_of(kJudgements, name)) &&
         (is_false || is_word_of(kBadWords, word_in(value)));
}

bool is_named_metadata(const std::vector<std::string>& words, const Json& value) {
  return is_noun_of(kMetadataNouns, words.back()) || is_word_of(kMetadataPrefixes, words.front()) ||
         (is_noun_of(kLabelNouns, words.back()) && all_leaves(value, is_label));
}

// Beside token ids, text is what they were made from. Another list of numbers may be a mask, or more tokens.
FieldKind classify_beside_tokens(std::string_view name, const std::vector<std::string>& words,
                                 const Json& value) {
  if (is_word_of(kPromptLengths, name)) return FieldKind::kContent;
  const bool is_numeric_list =
      value.is_array() && all_leaves(value, [](const Json& leaf) { return !leaf.is_string(); });
  const bool is_known = is_word_of(kTokenizerOutputs, name) ||
                        (words.back() != "ids" && is_noun_of(kMetadataNouns, words.back()));
  return is_numeric_list && !is_known ? FieldKind::kContent : FieldKind::kMetadata;
}

}  // namespace

Json list_in(const Json& value) {
  if (!value.is_string() || !value.get_ref<const std::string&>().starts_with('[')) return nullptr;
  const std::optional<std::string> json = literal_as_json(value.get_ref<const std::string&>());
  return json && std::ranges::count(*json, '[') + std::ranges::count(*json, '{') < 100 ? Json::parse(*json)
                                                                                       : Json();
}

bool names_an_answer(std::string_view name) { return is_noun_of(kAnswerNouns, words_of(name).back()); }

FieldKind classify_field(std::string_view name, const Json& value, RowFormat format) {
  using enum FieldKind;
  if (const Json list = list_in(value); !list.is_null()) return classify_field(name, list, format);
  const std::vector<std::string> words = words_of(name);
  const std::string loose = loose_name(name);
  if (is_media(words, value)) return kMedia;
  if (marks_bad_answer(loose, value, format)) return kBadAnswer;
  if (all_leaves(value, is_blank_leaf)) return kEmpty;
  if (is_word_of(kWeights, loose) && number_in(value)) return number_in(value) == 1 ? kMetadata : kWeight;
  if (format == RowFormat::kTokens) return classify_beside_tokens(loose, words, value);
  if (is_word_of(kMetadataNames, loose) || is_named_metadata(words, value)) return kMetadata;
  const auto has_word_of = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](const std::string& word) { return is_word_of(list, word); });
  };
  const bool may_steer_loss = value.is_array() && has_word_of("loss train trainable weight weights");
  if (!may_steer_loss && !is_noun_of(kContentNouns, words.back()) && all_leaves(value, is_wordless))
    return kMetadata;
  return has_word_of(kReasoningWords) ? kReasoning : kContent;
}

}  // namespace peftrun
