#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace peftrun::text {

// A hash map that only grows, with open addressing. Tables of half a million tokens and merges do not fit in
// the cache, and std::unordered_map would allocate for each and miss several times a look-up.
template <typename Key, typename Value, typename Hash>
class FlatMap {
 public:
  using Entry = std::pair<Key, Value>;

  void reserve(size_t count) {
    entries_.reserve(count);
    if (2 * count > slots_.size()) rehash(std::bit_ceil(2 * count));
  }

  // Returns the entry's index, which never changes.
  int32_t insert_or_assign(Key key, Value value) {
    if (2 * entries_.size() >= slots_.size()) rehash(2 * slots_.size());
    const auto hash = static_cast<uint32_t>(Hash()(key));
    Slot& slot = slots_[position_of(key, hash)];
    if (slot.index == kEmpty) {
      slot = {hash, static_cast<int32_t>(entries_.size())};
      entries_.emplace_back(std::move(key), std::move(value));
    } else {
      entries_[slot.index].second = std::move(value);
    }
    return slot.index;
  }

  // Null if the key is absent.
  template <typename Lookup>
  const Value* find(const Lookup& key) const {
    const int32_t index = slots_[position_of(key, static_cast<uint32_t>(Hash()(key)))].index;
    return index == kEmpty ? nullptr : &entries_[index].second;
  }

  const Entry& entry(int32_t index) const { return entries_[index]; }

 private:
  static constexpr int32_t kEmpty = -1;
  struct Slot {
    uint32_t hash = 0;
    int32_t index = kEmpty;
  };

  // The key's slot, or the empty one where it belongs.
  template <typename Lookup>
  size_t position_of(const Lookup& key, uint32_t hash) const {
    const size_t mask = slots_.size() - 1;
    for (size_t position = hash & mask;; position = (position + 1) & mask) {
      const Slot slot = slots_[position];
      if (slot.index == kEmpty || (slot.hash == hash && entries_[slot.index].first == key)) return position;
    }
  }

  void rehash(size_t count) {
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(count))) {
      if (slot.index != kEmpty) slots_[position_of(entries_[slot.index].first, slot.hash)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, at most half in use.
  std::vector<Entry> entries_;
};

}  // namespace peftrun::text
