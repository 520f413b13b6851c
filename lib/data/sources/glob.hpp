#pragma once

#include <string>
#include <string_view>
#include <vector>

// Patterns have the shell's `*`, `?` and `[...]`, and `**` for any number of folders. A wildcard never
// matches a name that starts with a dot.
namespace peftrun {

bool is_glob(std::string_view text);

class Glob {
 public:
  explicit Glob(std::string_view pattern);

  // What stands between its slashes.
  const std::vector<std::string>& segments() const { return segments_; }

  // Paths have no "." and no doubled slash.
  bool matches(std::string_view path) const;
  // Whether it could match a path within this folder.
  bool reaches_into(std::string_view folder) const;

  // Those of the paths, which must be sorted, that match. It tries only those that start and end as it does.
  std::vector<std::string> select(const std::vector<std::string>& sorted_paths) const;

  static bool segment_matches(const std::string& segment, const std::string& name);

 private:
  std::vector<bool> follow(std::string_view path) const;

  std::vector<std::string> segments_;
};

}  // namespace peftrun
