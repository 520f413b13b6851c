#include "hub/tree.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr int kFormatVersion = 1;

bool has(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

std::string text_of(const Json& object, const char* key) {
  return has(object, key) ? object[key].get<std::string>() : std::string();
}

std::optional<int64_t> count_of(const Json& object, const char* key) {
  return has(object, key) ? std::optional(object[key].get<int64_t>()) : std::nullopt;
}

}  // namespace

std::set<std::string> paths_of(const Tree& tree) {
  std::set<std::string> paths;
  for (const auto& [path, entry] : tree) paths.insert(paths.end(), path);
  return paths;
}

std::optional<Tree> parse_tree_page(std::string_view text) try {
  const Json items = parse_json(text, "the list of files");
  if (!items.is_array()) return std::nullopt;
  Tree tree;
  for (const Json& item : items) {
    if (item.at("type") != "file") continue;
    TreeEntry& entry = tree[item.at("path").get<std::string>()];
    entry = {.size = count_of(item, "size"),
             .blob_id = text_of(item, "oid"),
             .xet_hash = text_of(item, "xetHash")};
    if (has(item, "lfs")) {
      entry.lfs_sha256 = text_of(item["lfs"], "oid");
      entry.lfs_size = count_of(item["lfs"], "size").value_or(entry.size.value_or(0));
    }
  }
  return tree;
} catch (const InputError&) {
  return std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

bool is_cacheable(const Tree& tree) {
  const auto is_sound = [](const std::string& hash) { return hash.empty() || is_sha256(lower_case(hash)); };
  return std::ranges::all_of(tree, [&](const auto& item) {
    const TreeEntry& entry = item.second;
    return entry.size && !entry.blob_id.empty() && is_sound(entry.lfs_sha256) && is_sound(entry.xet_hash);
  });
}

std::optional<Tree> parse_cached_tree(std::string_view text) try {
  const Json root = parse_json(text, "the list of files");
  if (root.at("format_version") != kFormatVersion || !root.at("files").is_object()) return std::nullopt;
  Tree tree;
  for (const auto& [path, item] : root.at("files").items()) {
    tree[path] = {count_of(item, "size"), text_of(item, "blob_id"), text_of(item, "lfs_sha256"),
                  count_of(item, "lfs_size").value_or(0), text_of(item, "xet_hash")};
  }
  if (!is_cacheable(tree)) return std::nullopt;
  return tree;
} catch (const InputError&) {
  return std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

std::string format_cached_tree(const Tree& tree) {
  Json root{{"format_version", kFormatVersion}, {"files", Json::object()}};
  for (const auto& [path, entry] : tree) {
    Json& item = root["files"][path];
    item = {{"size", entry.size.value()}, {"blob_id", entry.blob_id}};
    if (!entry.lfs_sha256.empty())
      item.update({{"lfs_sha256", entry.lfs_sha256}, {"lfs_size", entry.lfs_size}});
    if (!entry.xet_hash.empty()) item["xet_hash"] = entry.xet_hash;
  }
  return root.dump(1);
}

}  // namespace peftrun::hub
