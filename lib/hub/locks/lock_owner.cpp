#include "hub/locks/lock_owner.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <vector>

#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr ino_t kInitialPidNamespace = 0xEFFFFFFC;

std::string host_name() {
  utsname system{};
  ::uname(&system);
  std::string name;
  for (const char letter : std::string_view(system.nodename)) {
    const bool is_plain = letter > ' ' && letter <= '~' && letter != '?';
    name += is_plain ? std::string(1, letter) : fmt::format("?{:02x}", static_cast<unsigned char>(letter));
  }
  if (struct stat space{}; ::stat("/proc/self/ns/pid", &space) == 0 && space.st_ino != kInitialPidNamespace)
    name += fmt::format("?pidns-{:x}", space.st_ino);
  return name.empty() ? "?" : name;
}

// For numbers of any length. Characters other than digits are skipped.
std::string hex_to_decimal(std::string_view hex) {
  std::string digits = "0";  // The lowest first.
  for (const char letter : hex) {
    size_t carry = std::string_view("0123456789abcdef").find(letter);
    if (carry == std::string_view::npos) continue;
    for (char& digit : digits) {
      carry += 16 * static_cast<size_t>(digit - '0');
      digit = static_cast<char>('0' + carry % 10);
      carry /= 10;
    }
    for (; carry > 0; carry /= 10) digits += static_cast<char>('0' + carry % 10);
  }
  return {digits.rbegin(), digits.rend()};
}

// Files in /proc report a size of 0, so they are read as streams. Empty if it cannot be read.
std::string read_proc(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + path).rdbuf();
  return text.str();
}

struct Process {
  bool is_zombie;
  std::string start;  // (boot id << 64) | the clock tick at which it started.
};

std::optional<Process> look_up(pid_t pid) {
  const std::string status = read_proc(fmt::format("{}/stat", pid));
  // The second field is the command's name in parentheses; the state is the 3rd, and the start the 22nd.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string state;
  std::string field;
  fields >> state;
  for (int number = 4; number <= 22; ++number) fields >> field;
  const auto tick = parse_count(field);
  if (!fields || !tick) return std::nullopt;
  return Process{state == "Z",
                 hex_to_decimal(fmt::format("{}{:016x}", read_proc("sys/kernel/random/boot_id"), *tick))};
}

}  // namespace

std::string own_lock_marker() {
  const auto self = look_up(::getpid());
  return fmt::format("{}\n{}\n{}", ::getpid(), host_name(), self ? self->start + "\n" : "");
}

LockOwner owner_of(std::string_view marker) {
  std::istringstream text{std::string(trim(marker))};
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  if (!marker.ends_with('\n') || lines.size() < 2 || lines.size() > 3) return LockOwner::kUnnamed;
  const bool has_start = lines.size() == 3;
  const int64_t number = parse_count(lines[0]).value_or(0);
  if (number < 1 || number > std::numeric_limits<pid_t>::max() ||
      (has_start && lines[2].find_first_not_of("0123456789") != std::string::npos)) {
    return LockOwner::kUnnamed;
  }
  if (lines[1] != host_name()) return LockOwner::kElsewhere;

  const auto pid = static_cast<pid_t>(number);
  if (::kill(pid, 0) != 0 && errno == ESRCH) return LockOwner::kDead;
  const auto process = look_up(pid);  // /proc may hide other users' processes.
  const bool is_gone = process && (process->is_zombie || (has_start && process->start != lines[2]));
  return is_gone ? LockOwner::kDead : LockOwner::kAlive;
}

}  // namespace peftrun::hub
