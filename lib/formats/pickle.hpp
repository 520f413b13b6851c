#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files/files.hpp"

namespace peftrun {

// A value in a pickle. Calls are recorded and never made.
struct PickleValue {
  enum class Kind {
    kNone,
    kInteger,     // `integer`; a bool is 0 or 1.
    kOpaque,      // A float, bytes, or an integer beyond 64 bits.
    kText,        // `text`.
    kSequence,    // A tuple or a list of `items`.
    kDict,        // Keys and values alternate in `items`.
    kGlobal,      // `text` is MODULE.NAME.
    kCall,        // `text` names the function, and the one item is its arguments.
    kPersistent,  // The one item identifies something that is kept outside the pickle.
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  std::string text;
  std::vector<PickleValue*> items;  // Owned by the Pickle. They may be shared, and may form cycles.
};

// The data in a pickle of protocol 2 to 5. A collections.OrderedDict becomes a dict, without its attributes.
class Pickle {
 public:
  using GlobalFilter = std::function<bool(std::string_view)>;

  // Reads one pickle from the bytes [begin, limit) of a file. Throws InputError if it is malformed or too
  // large, or names a global other than OrderedDict that `is_allowed` rejects.
  Pickle(const InputFile& file, int64_t begin, int64_t limit, const GlobalFilter& is_allowed);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  // The position in the file after its last byte.
  int64_t end() const { return end_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_ = nullptr;
  int64_t end_ = 0;
};

}  // namespace peftrun
