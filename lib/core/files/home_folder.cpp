#include "core/files/home_folder.hpp"

#include <vector>

#include "core/files/files.hpp"
#include "core/strings.hpp"

namespace peftrun {
namespace {

// As $HOME has it and with its links resolved, each with a final slash.
std::vector<std::string> spellings_of_home() {
  const fs::path home = environment_variable("HOME").value_or("");
  std::error_code unreadable;
  std::vector<std::string> spellings;
  for (const fs::path& spelling : {home.lexically_normal(), fs::weakly_canonical(home, unreadable)}) {
    if (spelling.is_absolute() && spelling.has_relative_path()) spellings.push_back(spelling / "");
  }
  return spellings;
}

}  // namespace

std::string abbreviate_home(const std::string& path) {
  if (!path.starts_with('/') && !path.starts_with("../")) return path;
  const std::string whole = fs::absolute(path).lexically_normal();
  for (const std::string& home : spellings_of_home()) {
    // A relative path needs it only if it climbs out of the home folder or starts elsewhere.
    if (path.starts_with("../") && ("/" + path + "/").find(home) == std::string::npos) continue;
    if (whole + "/" == home) return "~";
    if (whole.starts_with(home)) return "~/" + whole.substr(home.size());
  }
  return path;
}

std::string expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  return environment_variable("HOME").value_or("~") + path.substr(1);
}

std::string abbreviate_home_in_config(const std::string& name, std::string text) {
  if (!name.ends_with("config.json")) return text;
  for (const std::string& home : spellings_of_home()) {
    for (const std::string key_end : {R"(_path": ")", R"(_file": ")"}) {
      for (size_t at = 0; (at = text.find(key_end + home, at)) != std::string::npos;)
        text.replace(at + key_end.size(), home.size(), "~/");
    }
  }
  return text;
}

}  // namespace peftrun
