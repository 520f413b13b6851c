#pragma once

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "core/json.hpp"

namespace peftrun {

// The texts within some of a row's values, for telling whether another value only repeats them. Case, spaces
// and the roles of messages do not count. The work is linear in the row's size, and none until a question is
// asked.
class TextPool {
 public:
  // The value must outlive the pool. A null pointer adds nothing.
  void add(const Json* value);
  void add(const Json& value) { add(&value); }

  // Whether each text or number within the value lies within one of the pool's.
  bool holds(const Json& value);

  // Whether `text` has all of the pool's, as a rendering of them would.
  bool lies_within(std::string_view text) const;

 private:
  bool holds_text(const std::string& text);

  std::vector<const Json*> values_;
  size_t indexed_ = 0;  // How many of them are in the next two.
  std::unordered_set<std::string> texts_;
  std::string joined_;
  int searches_left_ = 64;  // Each reads all of `joined_`.
};

}  // namespace peftrun
