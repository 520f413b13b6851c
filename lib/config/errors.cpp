#include "config/errors.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun::config {

void Errors::add(std::string message) {
  if (std::ranges::find(messages_, message) == messages_.end()) messages_.push_back(std::move(message));
}

bool Errors::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const InputError& error) {
    add(error.what());
    return false;
  }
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
