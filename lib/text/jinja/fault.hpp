#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <utility>

namespace peftrun::jinja {

// Templates come with downloaded models, so no template may exhaust the stack, the memory or the clock.
constexpr size_t kMaxTextBytes = size_t{64} << 20U;
constexpr size_t kMaxItems = size_t{4} << 20U;  // In one value, with all that it holds.
constexpr size_t kMaxKeys = 10'000;             // Of a dict that the template builds.
constexpr int64_t kMaxRange = 100'000;          // As in Jinja's sandbox.
constexpr int kMaxNesting = 256;                // Of values, and of the syntax tree.
constexpr int kMaxRenderDepth = 1000;           // Expressions and blocks under way, through all macro calls.
constexpr int64_t kMaxSteps = 50'000'000;
constexpr size_t kBytesPerStep =
    64;  // That are copied or compared. Work on single characters costs a step each.
constexpr size_t kMaxHeldBytes = size_t{384} << 20U;

// What is wrong with a template or its variables. Template turns it into an InputError.
struct Fault : std::runtime_error {
  template <typename... Args>
  explicit Fault(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  int line = 0;  // From 1; 0 until a caller that knows it has seen the fault.
};

// Runs `work`, and gives `line` to a fault that has none yet.
template <typename Work>
auto on_line(const int& line, const Work& work) {
  try {
    return work();
  } catch (Fault& fault) {
    if (fault.line == 0) fault.line = line;
    throw;
  }
}

// Counts one level of recursion while it lives.
class Deeper {
 public:
  Deeper(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) throw Fault("the template nests or recurses more than {} levels deep", limit);
    ++depth_;
  }
  Deeper(const Deeper&) = delete;
  Deeper& operator=(const Deeper&) = delete;
  ~Deeper() { --depth_; }

 private:
  int& depth_;
};

}  // namespace peftrun::jinja
