#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "text/jinja/value.hpp"

namespace peftrun::jinja {

struct Program;

// A Jinja template in the environment that transformers gives chat templates; docs/chat.md lists what that
// covers. It reaches nothing but its variables, whose text is never parsed. Any number of threads may render
// it at once. Errors are InputError, and start with "NAME:LINE: ".
class Template {
 public:
  // A strict one refuses to print a value that is undefined or none.
  Template(std::string_view source, std::string name, bool is_strict = false);

  // `now` is what strftime_now prints.
  MarkedText render(const Entries& variables, const std::tm& now, int64_t max_steps = kMaxSteps) const;

  const std::string& name() const { return name_; }
  // Whether a tag holds this name, or this string.
  bool mentions(std::string_view word) const;

 private:
  std::string name_;
  bool is_strict_;
  std::shared_ptr<const Program> program_;
};

}  // namespace peftrun::jinja
