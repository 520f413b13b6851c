#include "core/console/terminal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "core/process/supervisor_link.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

constexpr int kUsualColumns = 80;
constexpr std::array<std::string_view, 3> kMpirunNames{"prterun", "mpirun", "orterun"};

fs::path process_folder(pid_t process) { return fmt::format("/proc/{}", process); }

// Whether mpirun was told to tag or divert its ranks' lines. Its own options come before the program.
bool reformats_output(pid_t mpirun) {
  std::ifstream words(process_folder(mpirun) / "cmdline");
  for (std::string word; std::getline(words, word, '\0') && fs::path(word).filename() != "peftrun";) {
    if (word.starts_with('-') && (word.find("output") != std::string::npos || word.ends_with("-xml")))
      return true;
  }
  return false;
}

// Only mpirun's own child counts: a wrapper script between them may have redirected the stream.
Descriptor open_stream_of_mpirun(int stream) {
  const pid_t parent = ::getppid();
  std::string name;
  std::getline(std::ifstream(process_folder(parent) / "comm"), name);
  const fs::path link = process_folder(parent) / "fd" / std::to_string(stream);
  std::error_code unknown;
  if (std::ranges::count(kMpirunNames, name) == 0 || reformats_output(parent) ||
      !fs::is_character_file(link, unknown) ||
      fs::is_regular_file(fmt::format("/proc/self/fd/{}", stream), unknown))
    return Descriptor();
  return Descriptor(::open(link.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
}

}  // namespace

Terminal::Terminal(Descriptor device, bool is_relayed)
    : device_(std::move(device)), is_relayed_(is_relayed), has_color_(!environment_variable("NO_COLOR")) {}

std::optional<Terminal> Terminal::behind(int stream) {
  if (environment_variable("TERM").value_or("dumb") == "dumb") return std::nullopt;
  const bool is_relayed = environment_variable("OMPI_COMM_WORLD_SIZE") && !is_supervised();
  Descriptor device =
      is_relayed ? open_stream_of_mpirun(stream) : Descriptor(::fcntl(stream, F_DUPFD_CLOEXEC, 3));
  if (::isatty(device.get()) != 1) return std::nullopt;
  return Terminal(std::move(device), is_relayed);
}

int Terminal::columns() const {
  winsize size{};
  return ::ioctl(device_.get(), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

void Terminal::write_directly(std::string_view text) const {
  [[maybe_unused]] const ssize_t written = ::write(device_.get(), text.data(), text.size());
}

}  // namespace peftrun
