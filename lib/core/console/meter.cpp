#include "core/console/meter.hpp"

#include <algorithm>
#include <fstream>

#include "core/console/live_line.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr double kRedrawSeconds = 0.2;
constexpr double kShortestLogSeconds = 2;
constexpr double kLongestLogSeconds = 60;
constexpr int kColumnsBesideBar = 76;  // Room for a step, the time left, the loss, the speed and the memory.
constexpr int kClockColumns = 11;      // "[12:00:00] ".
constexpr int kShortestBar = 8;
constexpr int kLongestBar = 24;

std::string percent(double share) { return fmt::format("{}%", static_cast<int>(100 * share)); }

// The end of a path tells it from the others. No character is wider than its bytes.
std::string end_of(std::string text, size_t columns) {
  std::ranges::replace(text, '\n', ' ');
  text = escape_controls(text);
  if (text.size() <= columns) return text;
  size_t start = text.size() - columns + 3;
  while (start < text.size() && (static_cast<unsigned char>(text[start]) & 0xc0U) == 0x80) ++start;
  return "..." + text.substr(start);
}

std::string with_figures(std::string line, const std::vector<std::string>& figures, int columns) {
  for (const std::string& figure : figures) {
    if (std::ssize(line) + 2 + std::ssize(figure) > columns) break;
    line += "  " + figure;
  }
  return line;
}

}  // namespace

std::string Reading::log_line() const {
  std::vector<std::string> parts{label};
  parts.insert(parts.end(), figures.begin(), figures.end());
  parts.push_back(percent(share));
  if (seconds_left) parts.push_back(format_duration(*seconds_left) + " left");
  return join(parts, "  ");
}

std::string Reading::live_line(int columns) const {
  const int width = std::min(columns - kColumnsBesideBar, kLongestBar);
  std::string line = end_of(label, std::max(columns / 3, 16)) + " ";
  if (width < kShortestBar) {
    line += percent(share);
  } else {
    line += fmt::format("[{:-<{}}]", std::string(static_cast<size_t>(share * width), '#'), width);
  }
  if (seconds_left) line += " " + format_duration(*seconds_left) + " left";
  line = with_figures(std::move(line), figures, columns);
  return std::ssize(line) <= columns ? line : percent(share);
}

bool LogPace::is_due(double seconds) {
  if (seconds - last_ < std::clamp(last_ / 4, kShortestLogSeconds, kLongestLogSeconds)) return false;
  last_ = seconds;
  return true;
}

Meter::~Meter() {
  if (covered_line_) log::exchange_live_line(*std::move(covered_line_));
}

void Meter::update(const std::function<Reading()>& read) {
  const double now = seconds();
  if (now - last_look_ < kRedrawSeconds) return;
  last_look_ = now;
  if (const std::optional<int> columns = log::live_line_columns()) {
    draw(with_time_left(read()), *columns);
  } else if (pace_.is_due(now)) {
    log::info("{}", with_time_left(read()).log_line());
  }
}

void Meter::record(Reading reading, bool always_log) {
  reading = with_time_left(std::move(reading));
  const std::optional<int> columns = log::live_line_columns();
  if (columns) draw(reading, *columns);
  if (!pace_.is_due(seconds()) && !always_log) return;
  // Under a terminal's log the live line has the share and the time left.
  log::info("{}", columns ? with_figures(reading.label, reading.figures, *columns - kClockColumns)
                          : reading.log_line());
}

std::string Meter::byte_rate(int64_t bytes) const {
  return format_bytes(static_cast<int64_t>(static_cast<double>(bytes) / seconds())) + "/s";
}

Reading Meter::with_time_left(Reading reading) const {
  reading.share = reading.share > 0 ? std::min(reading.share, 1.0) : 0;  // 0 / 0 counts as none.
  if (reading.share > first_share_ && reading.share < 1)
    reading.seconds_left = seconds() * (1 - reading.share) / (reading.share - first_share_);
  return reading;
}

void Meter::draw(const Reading& reading, int columns) {
  std::string earlier = log::exchange_live_line(reading.live_line(columns));
  if (!covered_line_) covered_line_ = std::move(earlier);
}

std::string memory_figure(int64_t bytes) { return "memory " + format_bytes(bytes); }

int64_t peak_host_memory() {
  // getrusage's peak survives exec, so under a large launcher it is the launcher's.
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == "VmHWM:") status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace peftrun
