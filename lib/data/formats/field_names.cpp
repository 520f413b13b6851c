#include "data/formats/field_names.hpp"

#include <algorithm>
#include <array>

#include "text/unicode.hpp"

namespace peftrun {
namespace {

constexpr std::array kFields{"input_ids",     "labels", "attention_mask", "messages",
                             "conversations", "tools",  "system",         "instruction",
                             "input",         "output", "prompt",         "completion",
                             "text",          "chosen", "rejected",       "history"};

}  // namespace

std::string loose_name(std::string_view name) {
  const std::string valid = text::repair_utf8(name);
  std::string loose;
  for (size_t position = 0; position < valid.size();) {
    const auto [code, size] = text::character_at(valid, position);
    if (code >= 'A' && code <= 'Z') {
      loose += static_cast<char>(code - 'A' + 'a');
    } else if (code != '_' && code != '-' && !text::is_white_space(code)) {
      loose.append(valid, position, size);
    }
    position += size;
  }
  return loose;
}

bool is_word_of(std::string_view words, std::string_view word) {
  if (word.empty() || word.find(' ') != std::string_view::npos) return false;
  for (size_t at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) return true;
  }
  return false;
}

bool is_named_in(std::span<const std::string> ignore, std::string_view name_in_file) {
  return std::ranges::any_of(
      ignore, [&](const std::string& name) { return loose_name(name) == loose_name(name_in_file); });
}

bool ignores_others(std::span<const std::string> ignore) { return std::ranges::count(ignore, "*") > 0; }

FieldNames::FieldNames(const Columns& columns) {
  for (const auto& [field, name] : columns) fields_.emplace(loose_name(name), field);
  for (const char* field : kFields) {
    if (!columns.contains(field)) fields_.emplace(loose_name(field), field);
  }
}

std::string_view FieldNames::ours(std::string_view name_in_file) const {
  const auto found = fields_.find(loose_name(name_in_file));
  return found == fields_.end() ? std::string_view() : found->second;
}

}  // namespace peftrun
