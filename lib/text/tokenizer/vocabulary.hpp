#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/flat_map.hpp"

namespace peftrun::text {

// Tokens and their ids, both ways. Ids may have gaps.
class Vocabulary {
 public:
  void reserve(size_t count) { ids_.reserve(count); }

  void add(std::string_view token, int32_t id) {
    if (id >= size()) entry_of_id_.resize(id + 1, kGap);
    entry_of_id_[id] = ids_.insert_or_assign(std::string(token), id);
  }

  std::optional<int32_t> id(std::string_view token) const {
    const int32_t* const found = ids_.find(token);
    return found == nullptr ? std::nullopt : std::optional(*found);
  }

  // Null for an id that has no token.
  const std::string* token(int32_t id) const {
    if (id < 0 || id >= size() || entry_of_id_[id] == kGap) return nullptr;
    return &ids_.entry(entry_of_id_[id]).first;
  }

  // The highest id plus one.
  int32_t size() const { return static_cast<int32_t>(entry_of_id_.size()); }

 private:
  static constexpr int32_t kGap = -1;

  FlatMap<std::string, int32_t, std::hash<std::string_view>> ids_;
  std::vector<int32_t> entry_of_id_;
};

}  // namespace peftrun::text
