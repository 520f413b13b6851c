#include "config/dialects/dataset_entry.hpp"

#include <filesystem>

namespace peftrun::config {
namespace {

namespace fs = std::filesystem;

// data_files may be a map from splits, which then leaves only the slice of `split`.
std::vector<std::string> files_of_split(const Entry& files, std::string& split) {
  if (!files || !files->node().is_map()) return texts_of(files);
  const std::string name = split.empty() ? "train" : split.substr(0, split.find('['));
  const Node* chosen = files->node().find(name);
  if (chosen == nullptr)
    files->fail("it has no files for the split '" + name + "'; add them, or change `split`");
  split.erase(0, name.size());
  return texts_of(files->child(*chosen, ""));
}

}  // namespace

OrderedJson make_source(const std::string& path, const std::string& subset, const std::string& split) {
  OrderedJson source{{"path", path}};
  if (!subset.empty() && subset != "default") source["subset"] = subset;
  if (!split.empty()) source["split"] = split;
  return source;
}

OrderedJson dataset_sources(Keys& entry, const OrderedJson& extra) {
  const Value given = entry.require("path id");
  const std::string& path = given.text();
  const std::string folder = entry.text_or("data_dir", "");
  const std::string subset = entry.text_or("name config", folder);
  std::string split = entry.text_or("split train_on_split", "");
  std::vector<std::string> files = files_of_split(entry.take("data_files"), split);
  for (std::string& file : files) file = fs::path(folder) / file;

  std::error_code absent;
  const bool names_reader = is_listed(path, "json csv parquet text") && !(files.empty() && folder.empty());
  const bool stand_alone =
      !files.empty() && fs::is_directory(path, absent) &&
      std::ranges::all_of(files, [&](const std::string& file) { return fs::exists(file, absent); });
  OrderedJson sources = OrderedJson::array();
  if (names_reader || stand_alone) {
    if (files.size() > 1 && split.find('[') != std::string::npos)
      given.fail("a slice cannot span several data_files; give their folder as `path`, or one glob");
    if (files.empty()) files.push_back(folder);
    for (const std::string& file : files) sources.push_back(make_source(file, "", split));
  } else if (files.empty() || fs::is_regular_file(path, absent)) {
    sources.push_back(make_source(path, subset, split));
  } else {
    sources.push_back(make_source(path, "", split));
    sources.back()["files"] = files;
  }
  const std::string revision = entry.text_or("revision", "");
  for (OrderedJson& source : sources) {
    if (!revision.empty()) source["revision"] = revision;
    if (!extra.is_null()) source.update(extra);
  }
  return sources;
}

OrderedJson held_out(const Entry& size) {
  if (!size || is_off(size->node())) return nullptr;
  const double amount = read_as(positive(), *size);
  return amount < 1 ? OrderedJson(amount) : OrderedJson(read_as(integer(1), *size));
}

}  // namespace peftrun::config
