#include "data/formats/unread_fields.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "data/formats/field_kinds.hpp"
#include "data/formats/field_names.hpp"
#include "data/formats/row.hpp"
#include "data/formats/text_pool.hpp"

namespace peftrun {
namespace {

constexpr size_t kMaxNamesListed = 30;

template <typename Names>
std::string quoted_list(const Names& names) {
  std::vector<std::string> items;
  for (const std::string& name : names) {
    items.push_back(items.size() < kMaxNamesListed ? "'" + name + "'" : "...");
    if (items.size() > kMaxNamesListed) break;
  }
  return join(items);
}

// The setting that leaves out these fields as well, in a form that YAML takes.
std::string ignore_setting(const std::vector<std::string>& ignore, std::vector<std::string> names) {
  if (names.size() > kMaxNamesListed) names = {"*"};
  names.insert(names.begin(), ignore.begin(), ignore.end());
  for (std::string& name : names) {
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    if (name.empty() || !std::ranges::all_of(name, is_plain)) name = Json(name).dump();
  }
  return fmt::format("data.ignore: [{}]", join(names));
}

class FieldCheck {
 public:
  FieldCheck(const Row& row, const FormatSpec& format, const EncodingRules& rules)
      : row_(row), format_(format), rules_(rules) {
    for (const auto& [name, value] : row.fields()) {
      if (is_used(name)) used_.add(value);
    }
    for (const char* field : {"messages", "conversations", "output", "completion", "chosen", "rejected"}) {
      if (format.reads(field) && row.has(field)) add_answers(*row.find(field));
    }
  }

  bool is_used(const std::string& name) const {
    if (format_.format == RowFormat::kChat && loose_name(name) == "functions") return true;
    return row_.was_read(name);
  }

  bool is_repeated(const Json& value) { return used_.holds(value); }

  // For a field that is not used. These kinds are refused even under '*', since the example is wrong without
  // them.
  void refuse_if_essential(const std::string& name, const Json& value, FieldKind kind) {
    const auto refuse = [&](std::string_view problem, std::string_view remedy) {
      row_.fail(fmt::format("field '{}' {}; {}, set {}", name, problem, remedy,
                            ignore_setting(rules_.ignore, {name})));
    };
    if (kind == FieldKind::kMedia)
      refuse("holds an image, a sound or a video, and only text can be trained on",
             "to train on the text alone");
    const bool is_labelled = rules_.examples == ExampleKind::kLabelled;
    if ((is_labelled || format_.format == RowFormat::kPrompt) && kind == FieldKind::kBadAnswer) return;
    if (kind == FieldKind::kBadAnswer && !is_the_answer(value)) {
      refuse(
          fmt::format("is {}, which marks the answer as bad, but SFT would teach the model to give it",
                      value.dump()),
          fmt::format(
              "remove such rows, or learn from them with train.objective: kto{}. If it means something else",
              is_word_of("label ktotag", loose_name(name)) ? ""
                                                           : " and this field as data.columns' `label`"));
    }
    const bool may_go =
        (is_labelled || rules_.examples == ExampleKind::kPair) && ignores_others(rules_.ignore);
    if (kind == FieldKind::kWeight && !may_go) {
      refuse(fmt::format("is {}, but rows cannot be weighted", value.dump()),
             "remove or repeat such rows, or give their file a `fraction`. To train on all alike");
    }
  }

  bool loses_content(const std::string& name, const Json& value, FieldKind kind) {
    if (kind != FieldKind::kContent && kind != FieldKind::kReasoning) return false;
    if (ignores_others(rules_.ignore) ||
        (kind == FieldKind::kReasoning && rules_.reasoning == Reasoning::kDrop))
      return false;
    const std::string loose = loose_name(name);
    // The model writes its own answer to a prompt.
    if (format_.format == RowFormat::kPrompt &&
        (kind == FieldKind::kReasoning || names_an_answer(name) ||
         is_word_of("completion completions output response solution chosen rejected text", loose)))
      return false;
    // A number that says where the loss starts adds nothing to labels.
    if (format_.format == RowFormat::kTokens) return value.is_array() || !row_.has("labels");
    if (is_moot(loose)) return false;
    // Any long text has the digits of a mask.
    if (value.is_array() && !value.front().is_string() && !value.front().is_structured()) return true;
    if (names_an_answer(name) && value.is_primitive()) return !is_in_an_answer(value);
    return !is_repeated(value) && !is_rendering(loose, value);
  }

 private:
  // A question often has the words of its answer, and does not teach it for that.
  bool is_in_an_answer(const Json& value) {
    if (format_.format == RowFormat::kText)
      return ends_text(value.is_string() ? value.get<std::string>() : value.dump());
    return answers_.holds(value);
  }

  // But for punctuation and markup such as </s>.
  bool ends_text(const std::string& answer) {
    if (!text_) text_ = loose_name(row_.text("text"));
    constexpr size_t kLongestEnding = 32;
    const std::string wanted = loose_name(answer);
    const std::string_view tail = std::string_view(*text_).substr(
        text_->size() - std::min(text_->size(), wanted.size() + kLongestEnding));
    const size_t at = tail.rfind(wanted);
    if (at == std::string_view::npos) return false;
    const size_t next = tail.find_first_not_of(".!\"')*$}", at + wanted.size());
    return next == std::string_view::npos || tail[next] == '<' || tail[next] == '[';
  }

  void add_answers(const Json& value) {
    if (!value.is_array()) return answers_.add(value);
    for (const Json& message : value) {
      if (!has_role(message, "user human system")) answers_.add(message);
    }
  }

  // A class such as "negative" may be both the label and the answer.
  bool is_the_answer(const Json& value) const {
    return value.is_string() && is_word_of("negative no", loose_name(value.get<std::string>())) &&
           std::ranges::any_of(row_.fields(), [&](const auto& field) {
             return is_used(field.first) && field.second == value;
           });
  }

  bool is_moot(const std::string& loose) const {
    // SFT on a pair's better side: that side has its own check.
    if (loose == "rejected") return row_.has("chosen");
    // The tokens of another run, where the text is read instead.
    if (loose.find("mask") != std::string::npos) return row_.has("input_ids");
    // Hugging Face's chat data sets index a conversation by its first turn, which they may have edited since.
    return loose == "prompt" && row_.has("prompt_id") && row_.has("messages");
  }

  // Alpaca's `text` has its other fields in a template. Its `prompt`, where there is one, may lack the
  // output.
  bool is_rendering(const std::string& loose, const Json& value) const {
    const bool is_prompt = loose == "prompt" && format_.format == RowFormat::kAlpaca;
    if (!value.is_string() ||
        !(is_prompt || loose == "text" || loose.starts_with("formatted") || loose.starts_with("rendered")))
      return false;
    TextPool parts;
    for (const std::string& field : format_.fields)
      parts.add(is_prompt && field == "output" ? nullptr : row_.find(field));
    return parts.lies_within(value.get_ref<const std::string&>());
  }

  const Row& row_;
  const FormatSpec& format_;
  const EncodingRules& rules_;
  TextPool used_;
  TextPool answers_;
  std::optional<std::string> text_;  // A `text` row's, in its loose form.
};

}  // namespace

// Each name stands between a mark for its list and a zero byte.
std::string FieldReport::serialize_beyond(const FieldReport& known) const {
  std::string bytes;
  for (const std::string& name : in_prompt) {
    if (!known.in_prompt.contains(name)) bytes.append("+").append(name).append(1, '\0');
  }
  for (const std::string& name : unread) {
    if (!known.unread.contains(name)) bytes.append("-").append(name).append(1, '\0');
  }
  return bytes;
}

void FieldReport::add(std::string_view serialized) {
  for (size_t end = 0; (end = serialized.find('\0', 1)) != std::string_view::npos;
       serialized.remove_prefix(end + 1)) {
    std::set<std::string>& names = serialized.front() == '+' ? in_prompt : unread;
    if (names.size() <= kMaxNamesListed) names.emplace(serialized.substr(1, end - 1));
  }
}

void FieldReport::log(const std::string& source) const {
  if (!in_prompt.empty()) log::info("{}: fields that go in the prompt: {}", source, quoted_list(in_prompt));
  if (!unread.empty()) log::info("{}: fields that are not read: {}", source, quoted_list(unread));
}

std::set<std::string> erase_ignored(Row& row, const FormatSpec& format,
                                    const std::vector<std::string>& ignore) {
  std::set<std::string> names;
  for (const auto& [name, value] : row.fields()) {
    if (is_named_in(ignore, name) && !row.is_renamed(name)) names.insert(name);
  }
  if (names.empty()) return names;
  for (const std::string& field : format.fields) names.erase(row.name_in_file(field));
  for (const std::string& name : names) row.erase(name);
  return names;
}

void check_unread_fields(const Row& row, const FormatSpec& format, const EncodingRules& rules,
                         FieldReport& report) {
  FieldCheck check(row, format, rules);
  const std::set<std::string> copied = std::exchange(report.in_prompt, {});
  std::vector<std::string> lost;
  for (const auto& [name, value] : row.fields()) {
    if (check.is_used(name)) continue;
    const FieldKind kind = classify_field(name, value, format.format);
    if (kind == FieldKind::kEmpty) continue;
    if (copied.contains(name) && check.is_repeated(value)) {
      report.in_prompt.insert(name);
      continue;
    }
    report.unread.insert(name);
    if (is_named_in(rules.ignore, name)) continue;  // A composed field is not erased.
    check.refuse_if_essential(name, value, kind);
    if (check.loses_content(name, value, kind)) lost.push_back(name);
  }
  if (lost.empty()) return;
  const bool is_one = lost.size() == 1;
  row.fail(
      fmt::format("{} {} would be lost, since the {} format does not read {} here; put {} in the example "
                  "with data.columns or a source's `compose`, or leave {} out with {}",
                  is_one ? "field" : "fields", quoted_list(lost), format.name, is_one ? "it" : "them",
                  is_one ? "it" : "them", is_one ? "it" : "them", ignore_setting(rules.ignore, lost)));
}

}  // namespace peftrun
