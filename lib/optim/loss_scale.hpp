#pragma once

#include <cstdint>

namespace peftrun {

// Dynamic loss scaling, which keeps float16's small gradients from vanishing. Every rank sees the same
// all-reduced gradient norm, so all keep the same scale and skip the same steps.
class LossScale {
 public:
  static constexpr int64_t kStepsToGrow = 500;

  // Other types have float32's range, and their scale stays 1.
  LossScale(bool is_dynamic, double initial) : is_dynamic_(is_dynamic), value_(is_dynamic ? initial : 1) {}

  bool is_dynamic() const { return is_dynamic_; }
  double value() const { return value_; }
  int64_t finite_steps() const { return finite_steps_; }

  void restore(double value, int64_t finite_steps) {
    value_ = value;
    finite_steps_ = finite_steps;
  }

  void after_finite_step() {
    if (!is_dynamic_ || ++finite_steps_ < kStepsToGrow) return;
    value_ *= 2;
    finite_steps_ = 0;
  }

  // False if a lower scale cannot help, so the run must stop.
  bool after_overflow() {
    if (value_ <= 1) return false;
    value_ /= 2;
    finite_steps_ = 0;
    return true;
  }

 private:
  bool is_dynamic_;
  double value_;
  int64_t finite_steps_ = 0;
};

}  // namespace peftrun
