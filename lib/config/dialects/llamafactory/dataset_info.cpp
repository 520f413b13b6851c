#include "config/dialects/llamafactory/dataset_info.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "config/dialects/dataset_entry.hpp"
#include "config/dialects/llamafactory/comma_list.hpp"
#include "config/dialects/llamafactory/row_layouts.hpp"
#include "core/json.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

namespace fs = std::filesystem;

class DatasetInfo {
 public:
  DatasetInfo(Keys& keys, Stage stage, const Value& cause)
      : keys_(keys), stage_(stage), limit_(keys.take("max_samples")) {
    const Entry given = keys.take("dataset_dir");
    folder_ = given ? read_as(path("a folder"), *given) : "data";
    if (is_online()) return;
    if (folder_.string().starts_with("REMOTE:"))
      refuse(*given, "download that repository with `hf download --repo-type dataset`, and give its folder");
    std::error_code absent;
    if (!fs::exists(file(), absent)) {
      given.value_or(cause).fail(fmt::format(
          "there is no {}, which describes LlamaFactory's data sets; set dataset_dir to its folder, starting "
          "from where you run peftrun",
          file().string()));
    }
    entries_ = read_json_object(file());
  }

  OrderedJson sources(const Value& names) const {
    OrderedJson all = OrderedJson::array();
    for (const std::string& name : comma_list(names)) {
      const Node node = parse_yaml_value(describe(name, names).dump(), file().string(), name);
      const Value whole(node, name, "a map");
      Keys entry = keys_.inside(whole);
      OrderedJson source = locate(entry, whole);
      source.update(factory_row_layout(entry, whole, stage_));
      if (const Entry count = entry.take("num_samples"))
        refuse(*count, R"(for the first rows in place of random ones, give "split": "train[:N]")");
      entry.pass_over("*");  // LlamaFactory ignores what it does not know.
      all.push_back(std::move(source));
    }
    return all;
  }

 private:
  // Each name is then a hub id.
  bool is_online() const { return folder_ == "ONLINE"; }
  fs::path file() const { return folder_ / "dataset_info.json"; }

  Json describe(const std::string& name, const Value& names) const {
    if (is_online()) return {{"hf_hub_url", name}};
    if (entries_.contains(name)) return entries_[name];
    std::vector<std::string> known;
    for (const auto& [key, entry] : entries_.items()) known.push_back(key);
    names.fail(fmt::format("{} has no data set '{}'; {}", file().string(), name,
                           known.empty() ? "add it" : "did you mean " + nearest_name(name, known) + "?"));
  }

  std::string read_split(Keys& entry) const {
    std::string split = entry.text_or("split", "train");
    if (!limit_) return split;
    if (split.find_first_of("[+") != std::string::npos)
      limit_->fail(fmt::format("it cannot narrow the split '{}'; remove it, and narrow that split", split));
    return fmt::format("{}[:{}]", split, read_as(integer(1), *limit_));
  }

  OrderedJson locate(Keys& entry, const Value& whole) const {
    if (const Entry id = entry.take("hf_hub_url")) {
      entry.take("ms_hub_url");  // The same rows on other hubs.
      entry.take("om_hub_url");
      const Entry folder = entry.take("folder");
      if (folder && entry.peek("subset")) refuse(*folder, "give it or `subset`, not both");
      return make_source(id->text(), folder ? folder->text() : entry.text_or("subset", ""),
                         read_split(entry));
    }
    if (const Entry elsewhere = entry.peek("ms_hub_url om_hub_url script_url cloud_file_name"))
      refuse(*elsewhere, "save the rows beside dataset_info.json, and give their file_name instead");
    const Entry name = entry.take("file_name");
    if (!name) whole.fail("it says nowhere where its rows are; add file_name or hf_hub_url");
    const fs::path rows = folder_ / name->text();
    std::error_code absent;
    if (!fs::exists(rows, absent)) name->fail(fmt::format("there is no {}; correct the name", rows.string()));
    OrderedJson source = make_source(rows.string(), "", read_split(entry));
    if (fs::is_directory(rows, absent)) source["files"] = "*";  // Whatever splits their names suggest.
    return source;
  }

  Keys& keys_;
  Stage stage_;
  Entry limit_;
  fs::path folder_;
  Json entries_;
};

}  // namespace

void translate_factory_datasets(Keys& keys, Stage stage, Translation& out) {
  const Entry train = keys.take("dataset");
  const Entry eval = keys.take("eval_dataset");
  if (!train && !eval) return keys.pass_over("dataset_dir max_samples");
  const DatasetInfo info(keys, stage, train ? *train : *eval);
  if (train) out.set("data.train", info.sources(*train), *train);
  if (eval) out.set("data.eval", info.sources(*eval), *eval);
}

}  // namespace peftrun::config
