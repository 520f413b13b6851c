// Usage: probe_hub config|model|tokenizer|processor|adapter PATH_OR_ID [REVISION [COMMIT]]
// Prints the folder that Hub::fetch() gives under the environment's settings, with short pauses between
// retries. PROBE_DISK stands in for other file systems: it may hold no-flock, local-flock (flock excludes
// nobody) and no-symlinks.
#include "hub/hub.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "run_probe.hpp"

namespace peftrun {
namespace {

bool disk_has(const char* trait) {
  return environment_variable("PROBE_DISK").value_or("").find(trait) != std::string::npos;
}

int refuse(int error) {
  errno = error;
  return -1;
}

void probe(const std::vector<std::string>& words) {
  const std::map<std::string, Content> contents = {{"config", Content::kConfig},
                                                   {"model", Content::kModel},
                                                   {"processor", Content::kProcessor},
                                                   {"tokenizer", Content::kTokenizer},
                                                   {"adapter", Content::kAdapter}};
  if (words.size() < 2 || words.size() > 4 || !contents.contains(words[0])) {
    throw InputError("usage: probe_hub CONTENT PATH_OR_ID [REVISION [COMMIT]]");
  }
  HubSettings settings = HubSettings::from_environment();
  settings.first_retry_seconds = 0.005;
  const Location location{words[1], words.size() >= 3 ? words[2] : "", contents.at(words[0])};
  fmt::print("{}\n", Hub(settings).fetch(location, words.size() == 4 ? words[3] : "").string());
}

}  // namespace
}  // namespace peftrun

// These take the place of the C library's.
extern "C" int flock(int fd, int operation) noexcept {
  if (peftrun::disk_has("no-flock")) return peftrun::refuse(ENOSYS);
  return peftrun::disk_has("local-flock") ? 0 : static_cast<int>(::syscall(SYS_flock, fd, operation));
}

extern "C" int symlink(const char* from, const char* to) noexcept {
  return peftrun::disk_has("no-symlinks") ? peftrun::refuse(EPERM)
                                          : static_cast<int>(::syscall(SYS_symlink, from, to));
}

int main(int argc, char** argv) { return peftrun::run_probe(peftrun::probe, argc, argv); }
