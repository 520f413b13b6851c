#pragma once

#include <optional>
#include <string>
#include <vector>

namespace peftrun {

// Curves over the steps, as an SVG image. Its size does not grow with a long run.
struct Chart {
  struct Point {
    double step;
    double value;  // Left out unless it is finite.
  };

  struct Curve {
    std::string name;  // Empty for one that the legend leaves out.
    const char* color;
    std::vector<Point> points;
    bool is_sampled = false;  // Only at some steps.
  };

  std::string title;
  std::string unit;           // Of the values.
  std::vector<Curve> curves;  // The last lies on top.
  double last_step = 0;
  std::optional<double> ceiling;  // Higher values are drawn at the top.
  bool has_long_names = false;  // The legend then lies below, with a line for each, the topmost curve first.

  std::string svg() const;
};

}  // namespace peftrun
