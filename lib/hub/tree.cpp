#include "hub/tree.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json_fields.hpp"
#include "core/strings.hpp"
#include "hub/names.hpp"

namespace peftrun::hub {
namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kTreeSource = "the list of files";

}  // namespace

std::set<std::string> paths_of(const Tree& tree) {
  std::set<std::string> paths;
  for (const auto& [path, entry] : tree) paths.insert(paths.end(), path);
  return paths;
}

std::optional<Tree> parse_tree_page(std::string_view text) try {
  Tree tree;
  for (const JsonFields& item : JsonFields::of(parse_json(text, kTreeSource), kTreeSource).items()) {
    if (item["type"].as_text() != "file") continue;
    TreeEntry& entry = tree[item["path"].as_text()];
    entry = {.size = item.size("size"),
             .blob_id = item.text("oid").value_or(""),
             .xet_hash = item.text("xetHash").value_or("")};
    if (const std::optional<JsonFields> lfs = item.object("lfs")) {
      entry.lfs_sha256 = lfs->text("oid").value_or("");
      entry.lfs_size = lfs->size("size").value_or(entry.size.value_or(0));
    }
  }
  return tree;
} catch (const InputError&) {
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
  const JsonFields root = JsonFields::parse(text, kTreeSource);
  if (root.count("format_version") != kFormatVersion) return std::nullopt;
  const JsonFields files = root["files"];
  Tree tree;
  for (const std::string& path : files.keys()) {
    const JsonFields item = files[path];
    tree[path] = {item.size("size"), item.text("blob_id").value_or(""), item.text("lfs_sha256").value_or(""),
                  item.size("lfs_size").value_or(0), item.text("xet_hash").value_or("")};
  }
  if (!is_cacheable(tree)) return std::nullopt;
  return tree;
} catch (const InputError&) {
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
