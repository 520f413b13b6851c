#include "data/formats/text_pool.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>

#include "data/formats/field_names.hpp"

namespace peftrun {
namespace {

// Whether `holds` is true of the loose form of each text and number within the value.
bool all_texts(const Json& value, const std::function<bool(const std::string&)>& holds) {
  if (value.is_null()) return true;
  if (value.is_primitive()) {
    const std::string text =
        loose_name(value.is_string() ? value.get_ref<const std::string&>() : value.dump());
    return text.empty() || holds(text);
  }
  for (auto item = value.begin(); item != value.end(); ++item) {
    const bool is_markup = value.is_object() && is_word_of("role from type weight", item.key());
    if (!is_markup && !all_texts(*item, holds)) return false;
  }
  return true;
}

// Unlike std::string::find, it takes linear time on any input.
size_t find(std::string_view text, std::string_view part) {
  const void* found = ::memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

}  // namespace

void TextPool::add(const Json* value) {
  if (value != nullptr) values_.push_back(value);
}

bool TextPool::holds(const Json& value) {
  return all_texts(value, [&](const std::string& text) { return holds_text(text); });
}

bool TextPool::holds_text(const std::string& text) {
  for (; indexed_ < values_.size(); ++indexed_) {
    all_texts(*values_[indexed_], [&](const std::string& own) {
      if (texts_.insert(own).second) joined_.append(own).append(" ");
      return true;
    });
  }
  return texts_.contains(text) || (searches_left_-- > 0 && find(joined_, text) != std::string_view::npos);
}

bool TextPool::lies_within(std::string_view text) const {
  const std::string whole = loose_name(text);
  return std::ranges::all_of(values_, [&](const Json* value) {
    std::string_view rest = whole;  // A value's texts come in order.
    return all_texts(*value, [&](const std::string& own) {
      const size_t at = find(rest, own);
      if (at != std::string_view::npos) rest.remove_prefix(at + own.size());
      return at != std::string_view::npos;
    });
  });
}

}  // namespace peftrun
