#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/check/check.hpp"
#include "kernels/check/compare.hpp"

namespace peftrun::kernels::check {

// One call of a kernel.
struct Case {
  Type type;
  int64_t rows;
  int64_t width;
  std::string_view variant;          // Words that choose among the kernel's options.
  std::optional<size_t> misaligned;  // The array, in order of creation, that starts one element late.

  bool has(std::string_view word) const { return variant.find(word) != std::string_view::npos; }
  // A distance between rows of `used` elements: that, or more if the variant says "padded" or "odd stride".
  int64_t stride(int64_t used) const { return used + (has("padded") ? 16 : 0) + (has("odd stride") ? 3 : 0); }
};

// An argument of a kernel.
class Array {
 public:
  template <class T = void>
  T* data() const {
    return reinterpret_cast<T*>(allocation_.get() + offset_);
  }
  // The element before the call.
  double operator[](int64_t index) const { return values_[index]; }
  // The element after the call. One that is given no expectation must not change.
  void expect(int64_t index, const Expected& expected);
  void expect(int64_t index, double value, double slack = 0) { expect(index, {value, slack}); }

 private:
  friend class Trial;

  std::string name_;
  Format format_ = Format::kFloat32;
  std::vector<double> values_;
  std::vector<Expected> expected_;  // Empty for an input.
  std::vector<std::byte> image_;    // The whole allocation before the call, with its canaries.
  size_t offset_ = 0;
  Memory::Allocation allocation_;
};

// Owns the arrays of a case, and afterwards compares them with what was expected.
class Trial {
 public:
  Trial(Memory& memory, Guards guards, const Case& c);

  // Uniform in [0, 1), and the same on every platform.
  double uniform();
  // Bell-shaped, with a standard deviation of `spread`.
  std::vector<double> random(int64_t count, double spread = 1);

  // The values are rounded to the format, which by default is the case's type.
  Array& array(std::string name, const std::vector<double>& values, std::optional<Format> format = {});
  // Starts as NaN.
  Array& output(std::string name, int64_t count, std::optional<Format> format = {});

  size_t array_count() const { return arrays_.size(); }
  // Describes the first wrong element, changed input or overwritten canary; empty if there is none.
  std::string first_fault() const;

 private:
  Array& blank(std::string name, size_t count, Format format);
  Array& upload(Array& array);
  std::string fault_in(const Array& array) const;

  Memory& memory_;
  size_t guard_bytes_;
  Case case_;
  std::mt19937_64 generator_;
  std::deque<Array> arrays_;
};

}  // namespace peftrun::kernels::check
