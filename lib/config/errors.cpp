#include "config/errors.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun::config {

SeveralErrors::SeveralErrors(std::vector<std::string> messages)
    : InputError("{}", join(messages, "\n")),
      messages_(std::make_shared<std::vector<std::string>>(std::move(messages))) {}

void read_each(const Node& node, const std::function<void(const Node&)>& read) {
  Errors errors;
  for (const Node& child : node.children) errors.attempt([&] { read(child); });
  if (!errors.empty()) throw SeveralErrors(errors.messages());
}

void Errors::add(std::string message) {
  if (std::ranges::find(messages_, message) == messages_.end()) messages_.push_back(std::move(message));
}

bool Errors::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const SeveralErrors& several) {
    for (const std::string& message : several.messages()) add(message);
  } catch (const InputError& error) {
    add(error.what());
  }
  return false;
}

void Errors::check(std::initializer_list<std::string_view> keys, const std::function<void()>& rule) {
  if (std::ranges::none_of(keys, [&](std::string_view key) { return is_in_doubt(key); })) attempt(rule);
}

void Errors::throw_if_any() const {
  if (messages_.size() == 1) throw InputError("{}", messages_.front());
  if (!empty())
    throw InputError("the config has {} errors:\n  {}", messages_.size(), join(messages_, "\n  "));
}

bool Errors::is_in_doubt(std::string_view key) const {
  const std::string_view section = key.substr(0, key.find('.'));
  return doubts_all_ || std::ranges::any_of(doubted_, [&](const std::string& doubted) {
           return doubted == key || doubted == section;
         });
}

}  // namespace peftrun::config
