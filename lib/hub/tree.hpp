#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

// The list of a commit's files, as the hub's tree API gives it and as huggingface_hub caches it.
namespace peftrun::hub {

struct TreeEntry {
  std::optional<int64_t> size;
  std::string blob_id;     // Git's object id; for a large file, that of its LFS pointer.
  std::string lfs_sha256;  // Empty for a small file.
  int64_t lfs_size = 0;
  std::string xet_hash;  // Empty if the file is not in Xet storage.

  const std::string& blob_name() const { return lfs_sha256.empty() ? blob_id : lfs_sha256; }
  bool operator==(const TreeEntry&) const = default;
};

// By path. The paths are not checked, so pass one through is_inner_path() before opening it.
using Tree = std::map<std::string, TreeEntry>;

std::set<std::string> paths_of(const Tree& tree);

// One page of the API's answer. Nothing if it is no such page.
std::optional<Tree> parse_tree_page(std::string_view text);

// Whether each entry has its size and hashes. The hub masks the hashes of a gated repository for outsiders,
// and a cached list is never asked for again.
bool is_cacheable(const Tree& tree);

// The text of trees/COMMIT.json. A damaged file, or one of another format version, gives nothing.
std::optional<Tree> parse_cached_tree(std::string_view text);
std::string format_cached_tree(const Tree& tree);

}  // namespace peftrun::hub
