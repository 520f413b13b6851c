#include "data/sources/folder_walk.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "data/sources/glob.hpp"

namespace peftrun {
namespace {

using Segments = std::span<const std::string>;

// Links that fan out can make more paths to one folder than could ever be listed.
constexpr int kMaxPathsToFolder = 100;

bool is_dangling(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) && !fs::exists(path, ignored);
}

bool contains(const fs::path& outer, const fs::path& inner) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

class Walk {
 public:
  explicit Walk(bool lists_aliases) : lists_aliases_(lists_aliases) {}

  FoundFiles run(const fs::path& start, const Glob& glob) {
    try {
      visit(start, glob.segments());
    } catch (const fs::filesystem_error& error) {
      throw InputError("{}: cannot list it: {}; check its permissions", error.path1().string(),
                       error.code().message());
    }
    return {{files_.begin(), files_.end()}, {dangling_.begin(), dangling_.end()}};
  }

 private:
  void visit(const fs::path& path, Segments pattern) {
    std::error_code ignored;
    const fs::file_status status = fs::status(path.empty() ? "." : path, ignored);
    if (!fs::exists(status)) {
      if (is_dangling(path)) files_.insert(*dangling_.insert(path).first);
    } else if (!fs::is_directory(status)) {
      if (pattern.empty()) files_.insert(path);
    } else if (!pattern.empty() && !is_glob(pattern[0])) {
      visit(path / pattern[0], pattern.subspan(1));
    } else if (!pattern.empty()) {
      visit_entries(path, pattern);
    }
  }

  void visit_entries(const fs::path& folder, Segments pattern) {
    const fs::path real = fs::canonical(folder.empty() ? "." : folder);
    const int visits = ++visits_[{real, pattern.size()}];
    if (visits > 1 && !lists_aliases_) return;
    if (visits > kMaxPathsToFolder) {
      throw InputError("{}: links lead to it by more than the limit of {} paths; remove some, or give a glob",
                       real.string(), kMaxPathsToFolder);
    }
    const bool is_deep = pattern[0] == "**";
    if (is_deep) visit(folder, pattern.subspan(1));
    inside_.push_back(real);
    // Sorted, since the first path to a folder may be the only one that is taken.
    std::map<std::string, fs::directory_entry> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(real)) {
      std::string name = entry.path().filename();
      if (Glob::segment_matches(pattern[0], name)) entries.emplace(std::move(name), entry);
    }
    for (const auto& [name, entry] : entries) {
      std::error_code ignored;
      if (!is_deep || !entry.is_directory(ignored)) {
        visit(folder / name, pattern.subspan(1));
      } else if (!entry.is_symlink() || !leads_back(fs::canonical(entry))) {
        visit(folder / name, pattern);
      }
    }
    inside_.pop_back();
  }

  bool leads_back(const fs::path& target) const {
    return std::ranges::any_of(inside_, [&](const fs::path& folder) { return contains(target, folder); });
  }

  bool lists_aliases_;
  std::set<std::string> files_;
  std::set<std::string> dangling_;
  std::vector<fs::path> inside_;
  std::map<std::pair<fs::path, size_t>, int> visits_;  // By the folder and how much of the pattern is left.
};

}  // namespace

FoundFiles expand_glob(const std::string& pattern) {
  return Walk(/*lists_aliases=*/false).run("", Glob(pattern));
}

FoundFiles files_below(const fs::path& folder) {
  FoundFiles found = Walk(/*lists_aliases=*/true).run(folder, Glob("**"));
  for (std::vector<std::string>* paths : {&found.files, &found.dangling}) {
    for (std::string& path : *paths) path = fs::path(path).lexically_relative(folder);
  }
  return found;
}

std::optional<fs::path> find_dangling_link(const fs::path& path) {
  fs::path start;
  for (const fs::path& segment : path) {
    start /= segment;
    if (is_dangling(start)) return start;
  }
  return std::nullopt;
}

// Links to files do not count: in the hub's cache, two files with the same content share one blob.
std::vector<std::string> drop_aliases(std::vector<std::string>& paths) {
  std::set<std::string> seen;
  std::vector<std::string> aliases;
  std::erase_if(paths, [&](const std::string& path) {
    const fs::path whole = fs::absolute(path);
    const bool is_alias = !seen.insert(fs::weakly_canonical(whole.parent_path()) / whole.filename()).second;
    if (is_alias) aliases.push_back(path);
    return is_alias;
  });
  return aliases;
}

}  // namespace peftrun
