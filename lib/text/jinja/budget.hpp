#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

// The work and the memory of a render. Both are counted, not measured, so a template fails on every machine
// or on none. The counts belong to the thread, which lets the lowest operations on values charge for
// themselves.
namespace peftrun::jinja {

// While it lives, what this thread spends and holds is limited.
class Budget {
 public:
  explicit Budget(int64_t max_steps);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

// Throws Fault once the budget's steps are used up.
void spend(size_t steps);

// About what the allocator and a shared pointer add to a text, a list or a dict.
constexpr size_t kOverheadBytes = 128;

template <typename Item>
size_t bytes_of(const std::vector<Item>& items) {
  return items.capacity() * sizeof(Item);
}

// Counts some bytes as held while it lives; so does each copy. Throws Fault past kMaxHeldBytes.
class Held {
 public:
  Held() = default;
  explicit Held(size_t bytes) { set(bytes); }
  Held(const Held& other) : Held(other.bytes_) {}
  Held(Held&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Held& operator=(Held other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Held();

  void set(size_t bytes);
  void add(size_t bytes) { set(bytes_ + bytes); }

 private:
  size_t bytes_ = 0;
};

}  // namespace peftrun::jinja
