#include "core/console/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <memory>
#include <mutex>
#include <set>

#include "core/console/live_line.hpp"
#include "core/console/terminal.hpp"
#include "core/strings.hpp"

namespace peftrun::log {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";
// Up a row and down again: mpirun sees the line's end and passes it on, and the cursor stays on its row.
constexpr std::string_view kEndInPlace = "\x1bM\n";
constexpr int kFaint = 2;
constexpr int kRed = 31;
constexpr int kYellow = 33;

class Console {
 public:
  Console() {
    logger_.set_pattern(fmt::format("{}{} %v", terminal_ ? kClearLine : "", styled("[%H:%M:%S]", kFaint)));
  }

  void set_speaking(bool speaking) { logger_.set_level(speaking ? spdlog::level::info : spdlog::level::err); }

  void drop_repeats(bool drops) {
    const std::scoped_lock lock(mutex_);
    logged_ = drops ? std::optional(std::set<std::string>()) : std::nullopt;
  }

  void write(Level level, const std::string& text) {
    const std::scoped_lock lock(mutex_);
    if (logged_ && !logged_->insert(text).second) return;
    // After Ctrl-C mpirun relays nothing, and the shell's prompt would land on the live line.
    if (!live_line_.empty() && terminal_->is_relayed()) terminal_->write_directly(kClearLine);
    switch (level) {
      case Level::kInfo:
        logger_.info("{}", text);
        break;
      case Level::kWarning:
        logger_.warn("{} {}", styled("warning:", kYellow), text);
        break;
      case Level::kError:
        logger_.error("{} {}", styled("error:", kRed), text);
        live_line_.clear();  // The process is about to end.
        break;
    }
    if (!live_line_.empty()) draw();
  }

  std::optional<int> columns() const {
    if (!terminal_ || !logger_.should_log(spdlog::level::info)) return std::nullopt;
    return terminal_->columns() - 1;  // Some terminals wrap as soon as the last column is written.
  }

  std::string exchange_live_line(std::string text) {
    const std::scoped_lock lock(mutex_);
    if (!terminal_) return {};
    std::swap(text, live_line_);
    if (text != live_line_) draw();
    return text;
  }

 private:
  std::string styled(std::string_view text, int style) const {
    return terminal_ && terminal_->has_color() ? fmt::format("\x1b[{}m{}\x1b[0m", style, text)
                                               : std::string(text);
  }

  void draw() const {
    std::fputs(
        fmt::format("{}{}{}", kClearLine, live_line_, terminal_->is_relayed() ? kEndInPlace : "").c_str(),
        stderr);
  }

  std::optional<Terminal> terminal_ = Terminal::behind(STDERR_FILENO);
  spdlog::logger logger_{"peftrun", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  std::mutex mutex_;  // Keeps a message and the line under it together.
  std::string live_line_;
  std::optional<std::set<std::string>> logged_;
};

Console& console() {
  static Console instance;
  return instance;
}

}  // namespace

void set_speaking(bool speaking) { console().set_speaking(speaking); }

void write(Level level, std::string_view message) { console().write(level, escape_controls(message)); }

WithoutRepeats::WithoutRepeats() { console().drop_repeats(true); }

WithoutRepeats::~WithoutRepeats() { console().drop_repeats(false); }

std::optional<int> live_line_columns() { return console().columns(); }

std::string exchange_live_line(std::string text) { return console().exchange_live_line(std::move(text)); }

}  // namespace peftrun::log
