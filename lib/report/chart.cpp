#include "report/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/markup.hpp"
#include "core/sizes.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

using Curve = Chart::Curve;
using Point = Chart::Point;

constexpr int kWidth = 720, kHeight = 360, kLegendLine = 20;
constexpr int kLeft = 76, kRight = 690, kTop = 44, kBottom = 304;  // Of the plot.
constexpr int64_t kMostPoints = 300;
constexpr size_t kMostDots = 40;

// A long curve is drawn as means over equal stretches.
Curve condensed(const Curve& whole) {
  const size_t stretch = std::max<int64_t>(1, ceil_div(std::ssize(whole.points), kMostPoints));
  Curve curve{whole.name, whole.color, {}, whole.is_sampled};
  if (stretch > 1 && !curve.name.empty()) curve.name += fmt::format(", in means of {}", stretch);
  for (size_t first = 0; first < whole.points.size(); first += stretch) {
    Point sum{0, 0};
    double count = 0;
    for (const Point& point :
         std::span(whole.points).subspan(first, std::min(stretch, whole.points.size() - first))) {
      if (!std::isfinite(point.value)) continue;
      sum = {sum.step + point.step, sum.value + point.value};
      ++count;
    }
    if (count > 0) curve.points.push_back({sum.step / count, sum.value / count});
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
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     xml_text(text));
}

std::string line(double x1, double y1, double x2, double y2, const char* color) {
  return fmt::format("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}'/>\n", x1, y1, x2, y2, color);
}

std::string dot(double x, double y, int radius, const char* color) {
  return fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='{}' fill='{}'/>\n", x, y, radius, color);
}

std::string draw_axes(const Axis& steps, const Axis& values) {
  std::string svg;
  for (const double tick : values.ticks()) {
    const double y = values.place(tick, kBottom, kTop);
    svg += line(kLeft, y, kRight, y, "#e3e3e3") + text_at(kLeft - 8, y + 4, "end", values.label(tick));
  }
  for (const double tick : steps.ticks()) {
    const double x = steps.place(tick, kLeft, kRight);
    svg += line(x, kBottom, x, kBottom + 5, "#777") + text_at(x, kBottom + 20, "middle", steps.label(tick));
  }
  return svg + line(kLeft, kBottom, kRight, kBottom, "#777") +
         text_at((kLeft + kRight) / 2.0, kHeight - 14, "middle", "Step");
}

std::string draw_curve(const Curve& curve, const Axis& steps, const Axis& values) {
  std::string path;
  std::string dots;
  for (const Point& point : curve.points) {
    const double x = steps.place(point.step, kLeft, kRight);
    const double y = values.place(std::min(point.value, values.high), kBottom, kTop);
    path += fmt::format("{}{:.1f},{:.1f}", path.empty() ? "" : " ", x, y);
    if (curve.points.size() <= kMostDots && point.value <= values.high + values.spacing / 1000)
      dots += dot(x, y, curve.is_sampled ? 5 : 3, curve.color);
  }
  // A line from the start straight to the end would claim a course that was not measured.
  if (curve.is_sampled && curve.points.size() <= 2) return dots;
  return fmt::format(
      "<polyline points='{}' fill='none' stroke='{}' stroke-width='1.8' stroke-linejoin='round'{}/>\n{}",
      path, curve.color, curve.is_sampled ? " stroke-dasharray='5 4'" : "", dots);
}

}  // namespace

std::string Chart::svg() const {
  std::vector<Curve> drawn;
  std::vector<double> all;
  for (const Curve& whole : curves) {
    Curve curve = condensed(whole);
    for (const Point& point : curve.points) all.push_back(std::min(point.value, ceiling.value_or(HUGE_VAL)));
    if (!curve.points.empty()) drawn.push_back(std::move(curve));
  }
  if (all.empty()) all.push_back(0);
  const auto [lowest, highest] = std::ranges::minmax(all);
  const Axis values = Axis::covering(lowest, highest, std::max(1e-4, 1e-4 * highest));
  Axis steps = Axis::covering(0, last_step, 1);
  steps.high = std::max(1.0, last_step);

  std::string body = draw_axes(steps, values) + text_at(has_long_names ? kLeft - 40 : kLeft - 8, kTop - 20,
                                                        has_long_names ? "start" : "end", unit);
  for (const Curve& curve : drawn) body += draw_curve(curve, steps, values);
  if (has_long_names) std::ranges::reverse(drawn);
  double key_x = has_long_names ? kLeft - 40 : kLeft + 40;
  int key_y = has_long_names ? kHeight + 8 : kTop - 24;
  for (const Curve& curve : drawn) {
    if (curve.name.empty()) continue;
    body += dot(key_x, key_y, 5, curve.color) + text_at(key_x + 12, key_y + 4, "start", curve.name);
    key_y += has_long_names ? kLegendLine : 0;
    key_x += has_long_names ? 0 : 40 + 7 * static_cast<double>(curve.name.size());
  }
  // It brings its own background, since a page may be dark.
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' role='img' "
      "font-family='Helvetica, Arial, DejaVu Sans, sans-serif' font-size='13' fill='#333'>\n"
      "<title>{2}</title>\n<rect width='{0}' height='{1}' rx='6' fill='#fff'/>\n{3}</svg>\n",
      kWidth, std::max(kHeight, key_y), xml_text(title), body);
}

}  // namespace peftrun
