#include "config/dialects/keys.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(separator));
    if (!word.empty()) words.push_back(word);
    text.remove_prefix(std::min(text.size(), word.size() + 1));
  }
  return words;
}

std::string_view name_in(std::string_view listed) { return listed.substr(0, listed.find('=')); }

bool matches(std::string_view name, std::string_view listed) {
  return listed.ends_with('*') ? name.starts_with(listed.substr(0, listed.size() - 1))
                               : name == name_in(listed);
}

bool is_same(const Node& node, std::string_view text) {
  const std::optional<double> number = parse_number(node.text);
  const std::optional<bool> flag = parse_boolean(node.text);
  return node.text == text || (number && number == parse_number(text)) ||
         (flag && flag == parse_boolean(std::string(text)));
}

bool asks_for_nothing(const Node& node, std::string_view listed) {
  const size_t equals = listed.find('=');
  if (equals == std::string_view::npos) return is_off(node);
  if (node.is_list())
    return std::ranges::all_of(node.children,
                               [&](const Node& item) { return asks_for_nothing(item, listed); });
  return std::ranges::any_of(split(listed.substr(equals + 1), '|'),
                             [&](std::string_view neutral) { return is_same(node, neutral); });
}

std::string refusal(const Node& node, std::string_view remedy) {
  return fmt::format("{} would change the result, and peftrun lacks it; {}", node.quoted(), remedy);
}

// What is wrong with the entry, which is empty text if it asks for nothing. Nothing if it is not listed.
std::optional<std::string> judge(const Node& entry, std::initializer_list<Lacking> lacking) {
  for (const Lacking& group : lacking) {
    for (const std::string_view listed : split(group.names, ' ')) {
      if (matches(entry.name, listed))
        return asks_for_nothing(entry, listed) ? "" : refusal(entry, group.remedy);
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_listed(std::string_view name, std::string_view names) {
  return std::ranges::any_of(split(names, ' '),
                             [&](std::string_view listed) { return matches(name, listed); });
}

bool is_off(const Node& node) {
  if (!node.is_scalar()) return std::ranges::all_of(node.children, &Node::is_empty);
  return parse_boolean(node.text) == false || parse_number(node.text) == 0.0 ||
         is_listed(node.text, "none None");
}

bool is_number(const Node& node, double number) {
  if (!node.is_list()) return parse_number(node.text) == number;
  return std::ranges::all_of(node.children, [&](const Node& item) { return is_number(item, number); });
}

std::vector<Value> items_of(const Value& value) {
  if (!value.node().is_list()) return {value};
  std::vector<Value> items;
  for (const Node& item : value.node().children) items.push_back(value.child(item, "a single value"));
  return items;
}

std::vector<std::string> texts_of(const Entry& entry) {
  return entry ? read_as(list_of("a list", text("text")), *entry) : std::vector<std::string>();
}

void refuse(const Value& value, std::string_view remedy) { value.fail(refusal(value.node(), remedy)); }

Keys Keys::inside(const Value& map) const {
  if (!map.node().is_map()) map.fail(map.node().quoted() + " is not allowed; give a map of keys");
  Keys inner(map.node(), *unused_, *errors_);
  inner.prefix_ = map.key() + ".";
  return inner;
}

Entry Keys::take(std::string_view spellings) {
  learn(spellings);
  Entry first;
  for (const std::string_view name : split(spellings, ' ')) {
    const Node* entry = map_->find(name);
    if (entry == nullptr || entry->is_empty()) continue;
    taken_.emplace(name);
    if (!first) {
      first = value_of(*entry);
    } else if (first->node().quoted() != entry->quoted() &&
               !(entry->is_scalar() && is_same(first->node(), entry->text))) {
      value_of(*entry).fail(fmt::format("it is another name for {}, which is {} at {}; keep one",
                                        first->key(), first->node().quoted(), first->node().place));
    }
  }
  return first;
}

Value Keys::require(std::string_view spellings) {
  if (const Entry entry = take(spellings)) return *entry;
  throw InputError("{}: {}{} is required; add it", map_->place, prefix_, split(spellings, ' ').front());
}

Entry Keys::peek(std::string_view names) const {
  for (const Node& entry : map_->children) {
    if (!entry.is_empty() && is_listed(entry.name, names)) return value_of(entry);
  }
  return std::nullopt;
}

Entry Keys::peek_empty(std::string_view name, bool is_quoted) const {
  const Node* entry = map_->find(name);
  if (entry == nullptr || !entry->is_empty() || entry->is_quoted != is_quoted) return std::nullopt;
  return value_of(*entry);
}

Entry Keys::take_if_on(std::string_view spellings) {
  const Entry entry = take(spellings);
  return entry && read_as(boolean(), *entry) ? entry : std::nullopt;
}

void Keys::pass_over(std::string_view names) {
  learn(names);
  for (const Node& entry : map_->children) {
    if (!entry.is_empty() && is_listed(entry.name, names) && taken_.insert(entry.name).second)
      pass_over(value_of(entry));
  }
}

void Keys::pass_over(const Entry& entry) {
  if (entry && std::ranges::count(*unused_, entry->key()) == 0) unused_->push_back(entry->key());
}

void Keys::finish(std::initializer_list<Lacking> lacking) {
  for (const Lacking& group : lacking) learn(group.names);
  for (const Node& entry : map_->children) {
    if (entry.is_empty() || taken_.contains(entry.name)) continue;
    std::optional<std::string> problem = judge(entry, lacking);
    if (!problem) {
      problem = fmt::format("unknown key, which might change the result; did you mean {}? If not, remove it",
                            nearest_name(entry.name, known_));
    }
    if (!problem->empty())
      errors_->add(fmt::format("{}: {}{}: {}", entry.place, prefix_, entry.name, *problem));
  }
}

void Keys::learn(std::string_view names) {
  for (const std::string_view listed : split(names, ' ')) known_.emplace_back(name_in(listed));
}

}  // namespace peftrun::config
