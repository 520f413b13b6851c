#include "report/loss_chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <type_traits>

#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr int kWidth = 720, kHeight = 360;
constexpr int kLeft = 76, kRight = 690, kTop = 44, kBottom = 304;  // Of the plot.
constexpr int64_t kMostPoints = 300;
constexpr size_t kMostDots = 40;
constexpr const char* kTrainingColor = "#0072b2";  // These two differ to colour-blind eyes too.
constexpr const char* kHeldOutColor = "#d55e00";

struct Point {
  double step;
  double loss;
};

struct Curve {
  std::string name;
  const char* color;
  std::vector<Point> points;
  bool is_sampled = false;  // Only at some steps.
};

// A long run is drawn as means over equal stretches. Losses that are not finite are left out.
template <typename Metrics>
Curve curve_of(const std::string& name, const char* color, const std::vector<Metrics>& entries) {
  const size_t stretch = std::max<int64_t>(1, ceil_div(std::ssize(entries), kMostPoints));
  Curve curve{stretch > 1 ? fmt::format("{}, in means of {}", name, stretch) : name, color};
  curve.is_sampled = std::is_same_v<Metrics, EvalMetrics>;
  for (size_t first = 0; first < entries.size(); first += stretch) {
    Point sum{0, 0};
    double count = 0;
    for (const Metrics& entry :
         std::span(entries).subspan(first, std::min(stretch, entries.size() - first))) {
      if (!std::isfinite(entry.scores.loss)) continue;
      sum = {sum.step + static_cast<double>(entry.step), sum.loss + entry.scores.loss};
      ++count;
    }
    if (count > 0) curve.points.push_back({sum.step / count, sum.loss / count});
  }
  return curve;
}

// Ticks at multiples of 1, 2 or 5 times a power of ten.
struct Axis {
  double low;
  double high;
  double spacing;

  static Axis covering(double low, double high, double least_spacing) {
    const double rough = std::max((high - low) / 7, least_spacing);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double spacing = power * (rough <= power       ? 1
                                    : rough <= 2 * power ? 2
                                    : rough <= 5 * power ? 5
                                                         : 10);
    const double first = std::floor(low / spacing);
    return {first * spacing, std::max(std::ceil(high / spacing), first + 1) * spacing, spacing};
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; low + i * spacing <= high + spacing / 1000; ++i) values.push_back(low + i * spacing);
    return values;
  }

  std::string label(double tick) const {
    if (high >= 1e8) return fmt::format("{:.3g}", tick);
    return fmt::format("{:.{}f}", tick,
                       std::max(0, static_cast<int>(std::ceil(-std::log10(spacing) - 1e-6))));
  }

  double place(double value, int from, int to) const {
    return from + (value - low) / (high - low) * (to - from);
  }
};

std::string text_at(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, text);
}

std::string line(double x1, double y1, double x2, double y2, const char* color) {
  return fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}'/>\n", x1, y1, x2, y2, color);
}

std::string dot(double x, double y, int radius, const char* color) {
  return fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n", x, y, radius, color);
}

std::string draw_axes(const Axis& steps, const Axis& losses) {
  std::string svg;
  for (const double tick : losses.ticks()) {
    const double y = losses.place(tick, kBottom, kTop);
    svg += line(kLeft, y, kRight, y, "#e3e3e3") + text_at(kLeft - 8, y + 4, "end", losses.label(tick));
  }
  for (const double tick : steps.ticks()) {
    const double x = steps.place(tick, kLeft, kRight);
    svg += line(x, kBottom, x, kBottom + 5, "#777") + text_at(x, kBottom + 20, "middle", steps.label(tick));
  }
  return svg + line(kLeft, kBottom, kRight, kBottom, "#777") +
         text_at((kLeft + kRight) / 2.0, kHeight - 14, "middle", "Step") +
         text_at(kLeft - 8, kTop - 20, "end", "Loss");
}

std::string draw_curve(const Curve& curve, const Axis& steps, const Axis& losses) {
  std::string path;
  std::string dots;
  for (const Point& point : curve.points) {
    const double x = steps.place(point.step, kLeft, kRight);
    const double y = losses.place(point.loss, kBottom, kTop);
    path += fmt::format("{}{:.1f},{:.1f}", path.empty() ? "" : " ", x, y);
    if (curve.points.size() <= kMostDots) dots += dot(x, y, curve.is_sampled ? 5 : 3, curve.color);
  }
  // A line from the start straight to the end would claim a course that was not measured.
  if (curve.is_sampled && curve.points.size() <= 2) return dots;
  return fmt::format(
      "<polyline points='{}' fill='none' stroke='{}' stroke-width='1.8' stroke-linejoin='round'{}/>\n{}",
      path, curve.color, curve.is_sampled ? " stroke-dasharray='5 4'" : "", dots);
}

}  // namespace

std::string loss_chart(const History& history) {
  std::vector<Curve> curves{curve_of("Training", kTrainingColor, history.steps),
                            curve_of("Held-out", kHeldOutColor, history.evaluations)};
  std::erase_if(curves, [](const Curve& curve) { return curve.points.empty(); });
  std::vector<double> values;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points) values.push_back(point.loss);
  }
  if (values.empty()) values.push_back(0);
  const auto [lowest, highest] = std::ranges::minmax(values);
  const Axis losses = Axis::covering(lowest, highest, std::max(1e-4, 1e-4 * highest));
  Axis steps = Axis::covering(0, static_cast<double>(history.steps.size()), 1);
  steps.high = std::max(1.0, static_cast<double>(history.steps.size()));

  // It brings its own background, since a page may be dark.
  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' role='img' "
      "font-family='Helvetica, Arial, DejaVu Sans, sans-serif' font-size='13' fill='#333'>\n"
      "<title>The loss over the steps</title>\n<rect width='{0}' height='{1}' rx='6' fill='#fff'/>\n",
      kWidth, kHeight);
  svg += draw_axes(steps, losses);
  double key_x = kLeft + 40;
  for (const Curve& curve : curves) {
    svg += draw_curve(curve, steps, losses) + dot(key_x, kTop - 24, 5, curve.color) +
           text_at(key_x + 12, kTop - 20, "start", curve.name);
    key_x += 40 + 7 * static_cast<double>(curve.name.size());
  }
  return svg + "</svg>\n";
}

}  // namespace peftrun
