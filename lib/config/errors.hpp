#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "config/yaml/yaml_tree.hpp"
#include "core/error.hpp"

namespace peftrun::config {

// Those of the items of one value.
class SeveralErrors : public InputError {
 public:
  explicit SeveralErrors(std::vector<std::string> messages);
  const std::vector<std::string>& messages() const { return *messages_; }

 private:
  std::shared_ptr<const std::vector<std::string>> messages_;
};

// Reads every one of a list's items or a map's entries, and only then throws their errors.
void read_each(const Node& node, const std::function<void(const Node&)>& read);

// Collects a config's errors, so that they are reported together. A setting whose value could not be read is
// *in doubt*. No check looks at it, since its verdict would only repeat the first error.
class Errors {
 public:
  void add(std::string message);
  const std::vector<std::string>& messages() const { return messages_; }

  // Runs `work`, and records its InputError. Returns whether it had none.
  bool attempt(const std::function<void()>& work);

  // Like attempt(), unless one of `keys`, the settings that `rule` reads, is in doubt.
  void check(std::initializer_list<std::string_view> keys, const std::function<void()>& rule);

  // Takes a setting's key, or a section's name.
  void doubt(std::string key) { doubted_.push_back(std::move(key)); }
  void doubt_all() { doubts_all_ = true; }

  bool empty() const { return messages_.empty(); }

  // Throws one InputError with all messages, if there is any.
  void throw_if_any() const;

 private:
  bool is_in_doubt(std::string_view key) const;

  std::vector<std::string> messages_;
  std::vector<std::string> doubted_;
  bool doubts_all_ = false;
};

}  // namespace peftrun::config
