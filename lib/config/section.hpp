#pragma once

#include <any>
#include <map>
#include <typeindex>

namespace peftrun {

// Holds a T by value, as C++26's std::indirect does. Only code that reads the section needs T's definition,
// so a new key rebuilds the readers of its section and nothing else.
template <typename T>
class Section {
 public:
  explicit Section(T value) : value_(std::move(value)) {}

  T& operator*() { return *operator->(); }
  const T& operator*() const { return *operator->(); }
  T* operator->() { return std::any_cast<T>(&value_); }
  const T* operator->() const { return std::any_cast<T>(&value_); }

 private:
  std::any value_;
};

// The sections that objectives declare for themselves, by type.
class ObjectiveSections {
 public:
  template <typename T>
  T& get() {
    return std::any_cast<T&>(values_.try_emplace(typeid(T), T()).first->second);
  }
  template <typename T>
  const T& get() const {
    return std::any_cast<const T&>(values_.at(typeid(T)));
  }

 private:
  std::map<std::type_index, std::any> values_;
};

}  // namespace peftrun
