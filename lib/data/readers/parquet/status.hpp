#pragma once

#include <arrow/result.h>

#include <new>
#include <stdexcept>
#include <utility>

namespace peftrun {

inline void check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw std::bad_alloc();
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

}  // namespace peftrun
