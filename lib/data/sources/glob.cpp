#include "data/sources/glob.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "core/strings.hpp"

namespace peftrun {

bool is_glob(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

Glob::Glob(std::string_view pattern) {
  for (const std::filesystem::path& segment : std::filesystem::path(pattern)) {
    const bool repeats = segment == "**" && !segments_.empty() && segments_.back() == "**";
    if (!segment.empty() && segment != "." && !repeats) segments_.push_back(segment);
  }
}

bool Glob::segment_matches(const std::string& segment, const std::string& name) {
  return segment == name || ::fnmatch(segment.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

// For each i, whether the path can use up the first i segments. All ways are followed at once, since trying
// them in turn takes exponential time in the number of `**`.
std::vector<bool> Glob::follow(std::string_view path) const {
  std::vector<bool> reached(segments_.size() + 1);
  reached[0] = true;
  for (const auto part : std::views::split(path, '/')) {
    const std::string name(part.begin(), part.end());
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (!reached[i]) continue;
      const bool is_deep = segments_[i] == "**";
      if (is_deep) reached[i + 1] = true;
      if (!segment_matches(segments_[i], name)) continue;
      next[i + 1] = true;
      if (is_deep) next[i] = true;
    }
    reached = std::move(next);
  }
  return reached;
}

bool Glob::matches(std::string_view path) const { return follow(path).back(); }

bool Glob::reaches_into(std::string_view folder) const {
  const std::vector<bool> reached = follow(folder);
  return std::find(reached.begin(), reached.end() - 1, true) != reached.end() - 1;
}

std::vector<std::string> Glob::select(const std::vector<std::string>& sorted_paths) const {
  const std::string pattern = join(segments_, "/");
  const std::string start = pattern.substr(0, pattern.find_first_of("*?[\\"));
  const std::string end = pattern.substr(pattern.find_last_of("*?]\\/") + 1);
  std::vector<std::string> paths;
  for (auto path = std::ranges::lower_bound(sorted_paths, start);
       path != sorted_paths.end() && path->starts_with(start); ++path) {
    if (path->ends_with(end) && matches(*path)) paths.push_back(*path);
  }
  return paths;
}

}  // namespace peftrun
